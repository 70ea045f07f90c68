#pragma once

#include "checker/result/result.hpp"

// What the results of a script's combinations show together.
namespace shardcheck::scripts {

/// Adds a note to each result that fails, with the fewest of its options under which every
/// combination fails. If --tp=2 --sp=1 and --tp=4 --sp=1 fail and all others pass, that is --sp=1.
/// Gives each different note once.
std::vector<std::string> note_fewest_options(std::vector<Result>& results);

/// A row for each result, and a column for each option.
std::string sweep_table(const std::vector<Result>& results);

}  // namespace shardcheck::scripts
