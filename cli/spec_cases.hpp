#pragma once

#include <memory>
#include <optional>

#include "checker/result/result.hpp"
#include "cli/options.hpp"
#include "compiler/syntax/document.hpp"
#include "compiler/syntax/settings.hpp"

namespace shardcheck {

/// One spec with one combination of its sweep.
struct SpecCase {
  std::string path;
  std::shared_ptr<const Yaml> document = {};
  Settings settings = {};
  std::optional<Result> result = {};  ///< There from the start if the file cannot be read.
};

/// What `--set` gives.
Settings pinned_settings(const Options& options);

/// Every case that the command line names, in order.
std::vector<SpecCase> spec_cases(const Options& options);

}  // namespace shardcheck
