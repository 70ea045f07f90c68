#pragma once

#include <string>
#include <utility>
#include <vector>

#include "checker/calls/job.hpp"
#include "core/base/finding.hpp"

namespace shardcheck::traces {

/// A finding about `call`, which points to its site.
Finding finding_about(const Job& job, const Group& group, const TracedCall& call, FindingKind kind);

/// A line such as "ranks 0-2 wait in ..." for each distinct text, each after a line break.
std::string rank_lines(const std::vector<std::pair<int, std::string>>& words_of_rank,
                       std::string_view singular, std::string_view plural);

/// "rank 3 makes", "ranks 0-2 make"
std::string ranks_that(const std::vector<int>& ranks, std::string_view singular,
                       std::string_view plural);

/// "call 4 of group 0 (default_pg)"
std::string call_name(const Group& group, int64_t sequence);

}  // namespace shardcheck::traces
