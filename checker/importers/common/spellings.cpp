#include "checker/importers/common/spellings.hpp"

#include <algorithm>
#include <vector>

#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

std::string letters_of(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase(letters, '_');
  return letters;
}

// A name comes before any that it contains. A barrier comes before all, since it may be named
// after the call that it is made of, as in `all_reduce_barrier`.
std::vector<std::pair<std::string, Collective>> kinds_by_letters() {
  std::vector<std::pair<std::string, Collective>> kinds;
  for (const KindInfo& info : kind_table) {
    if (info.in_jobs) kinds.emplace_back(letters_of(info.name), info.kind);
  }
  std::ranges::stable_sort(kinds, std::greater{}, [](const auto& entry) {
    return std::pair(entry.second == Collective::barrier, entry.first.size());
  });
  return kinds;
}

}  // namespace

std::optional<CallKind> pytorch_kind(std::string_view name) {
  static const auto kinds = kinds_by_letters();
  if (name.empty()) return std::nullopt;
  const std::string letters = letters_of(name);
  for (const auto& [spelling, kind] : kinds) {
    if (letters.find(spelling) != std::string::npos) return kind;
  }
  return OtherName{lower_case(name)};
}

bool is_coalesced(const CallTerms& terms) { return terms.kind == CallKind(OtherName{"coalesced"}); }

}  // namespace shardcheck::traces
