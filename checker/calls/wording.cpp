#include "checker/calls/wording.hpp"

#include <algorithm>
#include <filesystem>

#include "core/base/text.hpp"
#include "core/comm/record/record.hpp"

namespace shardcheck::traces {
namespace {

constexpr int64_t last_line = 1 << 20;

bool is_small_file(const std::string& path) {
  std::error_code failure;
  return std::filesystem::file_size(path, failure) < (uintmax_t{16} << 20);
}

}  // namespace

Finding finding_about(const Job& job, const Group& group, const TracedCall& call,
                      FindingKind kind) {
  Finding finding{kind};
  const Site& site = job.sites[call.site];
  // The text of a log must be there to be quoted; a rank's code may be on another machine.
  if (site.line > 0 && site.line <= last_line && (job.source != "log" || is_small_file(site.file)))
    finding.location = locate({site.file, int(site.line)});
  finding.axis = group.axis;
  return finding;
}

std::string rank_lines(const std::vector<std::pair<int, std::string>>& words_of_rank,
                       std::string_view singular, std::string_view plural) {
  constexpr size_t most_lines = 8;
  std::map<std::string_view, std::vector<int>> ranks_of;
  std::vector<std::string_view> in_order;
  for (const auto& [rank, words] : words_of_rank) {
    std::vector<int>& ranks = ranks_of[words];
    if (ranks.empty()) in_order.emplace_back(words);
    insert_sorted(ranks, rank);
  }
  std::string lines;
  for (size_t i = 0; i < std::min(in_order.size(), most_lines); ++i)
    lines += text("\n  {} {}", ranks_that(ranks_of[in_order[i]], singular, plural), in_order[i]);
  if (in_order.size() > most_lines) lines += text("\n  and {} more", in_order.size() - most_lines);
  return lines;
}

std::string ranks_that(const std::vector<int>& ranks, std::string_view singular,
                       std::string_view plural) {
  return text("{} {}", rank_ranges(ranks), ranks.size() == 1 ? singular : plural);
}

std::string call_name(const Group& group, int64_t sequence) {
  if (group.is_channel) return "a transfer " + group.name;
  if (group.is_numbered_by_launch)
    return text("opCount {:x} of {}", sequence / calls_per_launch, group.name);
  if (sequence == 0) return "a call of " + group.name;
  return text("call {} of {}", sequence, group.name);
}

}  // namespace shardcheck::traces
