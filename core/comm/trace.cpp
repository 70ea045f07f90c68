#include "core/comm/trace.hpp"

#include <algorithm>
#include <array>

namespace shardcheck {

const TracedCall* TracedMember::find(int64_t sequence) const {
  const auto found = std::ranges::lower_bound(calls, sequence, {}, &TracedCall::sequence);
  return found != calls.end() && found->sequence == sequence ? &*found : nullptr;
}

bool TracedMember::lacks(const TracedCall& other) const {
  if (ends_early) return false;
  if (!calls.empty()) return other.sequence > calls.back().sequence;
  return !begins_late || is_unfinished(other.state) || other.moment > first_moment;
}

std::vector<int> TracedGroup::ranks() const {
  std::vector<int> all = absent;
  for (const TracedMember& member : members) all.push_back(member.rank);
  std::ranges::sort(all);
  return all;
}

std::string_view to_string(TraceSource source) {
  constexpr std::array names{"plan", "record", "dump", "log", "report"};
  return names.at(size_t(source));
}

std::string_view to_string(KnownLibrary library) {
  constexpr std::array names{"nccl", "gloo"};
  return names.at(size_t(library));
}

CommLibrary library_named(std::string_view name) {
  for (const KnownLibrary known : {KnownLibrary::nccl, KnownLibrary::gloo}) {
    if (name == to_string(known)) return known;
  }
  return OtherName{std::string(name)};
}

}  // namespace shardcheck
