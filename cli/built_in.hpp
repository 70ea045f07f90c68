#pragma once

#include <string>

#include "cli/options.hpp"

// The commands that hand out files which the program carries.
namespace shardcheck {

/// `init`: writes a starter spec, and gives what to say about it.
std::string write_starter(const Options& options);

/// `schema`
std::string schema_text(const Options& options);

}  // namespace shardcheck
