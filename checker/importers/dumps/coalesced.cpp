#include "checker/importers/dumps/coalesced.hpp"

#include <algorithm>

#include "checker/calls/wording.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {

int CoalescedCalls::number(Numbering<CallTerms>& terms, const CallTerms& whole,
                           const std::vector<CoalescedPart>& parts) {
  if (parts.size() < 2) return terms.number(whole);
  const auto [entry, is_new] = numbers_.try_emplace({whole, parts});
  if (is_new) {
    entry->second = terms.add(whole);
    parts_[entry->second] = parts;
  }
  return entry->second;
}

const std::vector<CoalescedPart>& CoalescedCalls::parts(int number) const {
  static const std::vector<CoalescedPart> none;
  const auto found = parts_.find(number);
  return found == parts_.end() ? none : found->second;
}

void CoalescedCalls::show_unlike_parts(TracedGroup& group, Trace& trace) const {
  if (parts_.empty()) return;
  std::map<int64_t, std::vector<TracedCall*>> by_sequence;
  for (TracedMember& member : group.members) {
    for (TracedCall& call : member.calls) {
      if (call.terms != 0) by_sequence[call.sequence].push_back(&call);
    }
  }
  for (const auto& [sequence, calls] : by_sequence) {
    const int first = calls[0]->terms;
    if (std::ranges::all_of(calls, [&](const TracedCall* call) { return call->terms == first; }))
      continue;
    if (std::ranges::any_of(calls, [&](const TracedCall* call) {
          return first_difference(trace.terms[first], trace.terms[call->terms]).has_value();
        }))
      return;
    if (show_unlike_part(calls, trace, call_name(group, sequence))) return;
  }
}

bool CoalescedCalls::show_unlike_part(const std::vector<TracedCall*>& calls, Trace& trace,
                                      const std::string& name) const {
  const auto part_count = [&](const TracedCall* call) {
    return std::max<size_t>(parts(call->terms).size(), 1);
  };
  const auto part_of = [&](const TracedCall* call, size_t index) -> CallTerms {
    const std::vector<CoalescedPart>& own = parts(call->terms);
    if (own.empty()) return trace.terms[call->terms];
    return {
        .kind = own[index].kind, .dtype = own[index].dtype, .buffers = {.input = own[index].count}};
  };
  const size_t common = part_count(std::ranges::min(calls, {}, part_count));
  for (size_t index = 0; index < common; ++index) {
    const CallTerms first = part_of(calls[0], index);
    if (std::ranges::none_of(calls, [&](const TracedCall* call) {
          return first_difference(first, part_of(call, index)).has_value();
        }))
      continue;
    for (TracedCall* call : calls) call->terms = trace.terms.number(part_of(call, index));
    trace.notes.push_back(text("{} is coalesced, and its tensor {} is shown", name, index + 1));
    return true;
  }
  return false;
}

}  // namespace shardcheck::traces
