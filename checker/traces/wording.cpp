#include "checker/traces/wording.hpp"

#include <algorithm>
#include <filesystem>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/mesh.hpp"

namespace shardcheck::traces {
namespace {

Location locate(const Site& site) {
  constexpr size_t most_bytes = size_t{64} << 20;
  std::error_code failure;
  if (site.line < 1 || !std::filesystem::is_regular_file(site.file, failure)) return {};
  const auto size = std::filesystem::file_size(site.file, failure);
  if (failure || size == 0 || size > most_bytes) return {};
  SourceFile file{site.file, {}};
  try {
    file.text = read_file(site.file, most_bytes);
  } catch (const InputError&) {
    return {};  // The message names the site all the same.
  }
  size_t start = 0;
  for (int64_t line = 1; line < site.line; ++line) {
    start = file.text.find('\n', start);
    if (start++ == std::string::npos) return {};
  }
  start = file.text.find_first_not_of(" \t", start);
  if (start == std::string::npos) return {};
  return {std::make_shared<SourceFile>(std::move(file)), start, 1};
}

}  // namespace

Finding finding_about(const Job& job, const Group& group, const TracedCall& call,
                      FindingKind kind) {
  Finding finding{kind};
  finding.location = locate(job.sites[call.site]);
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
  return text("call {} of {}", sequence, group.name);
}

}  // namespace shardcheck::traces
