#pragma once

#include <map>
#include <vector>

#include "core/comm/trace.hpp"

// A coalesced call counts as one, of all its elements. But the library matches its tensors one by
// one, so 3 elements and then 5 do not go with 5 and then 3.
namespace shardcheck::traces {

/// One tensor of a coalesced call.
struct CoalescedPart {
  std::optional<CallKind> kind;
  std::optional<ElementType> dtype;
  int64_t count = 0;
  auto operator<=>(const CoalescedPart&) const = default;
};

/// The parts behind some numbers of a Numbering of terms.
class CoalescedCalls {
 public:
  /// A number of `terms` for `whole`, which only calls with the same parts share.
  int number(Numbering<CallTerms>& terms, const CallTerms& whole,
             const std::vector<CoalescedPart>& parts);

  /// Empty unless the number stands for several.
  const std::vector<CoalescedPart>& parts(int number) const;

  /// At the group's first call whose members agree in the whole but not in its parts, gives each
  /// member the terms of the first part that differs.
  void show_unlike_parts(TracedGroup& group, Trace& trace) const;

 private:
  bool show_unlike_part(const std::vector<TracedCall*>& calls, Trace& trace,
                        const std::string& name) const;

  std::map<std::pair<CallTerms, std::vector<CoalescedPart>>, int> numbers_;
  std::map<int, std::vector<CoalescedPart>> parts_;
};

}  // namespace shardcheck::traces
