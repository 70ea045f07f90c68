#include "checker/calls/plan_wording.hpp"

#include <algorithm>

#include "checker/result/evidence.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {

const Instruction& PlanWording::instruction(const MemberCall& call) const {
  return programs_.program(call.rank).instructions[call.call->line];
}

const Origin& PlanWording::origin(const MemberCall& call) const {
  return programs_.origins[instruction(call).origin];
}

std::string PlanWording::axis(const MemberCall& call) const {
  return programs_.mesh.label(instruction(call).call()->axes);
}

Finding PlanWording::finding_about(const MemberCall& call, FindingKind kind) const {
  const Origin& from = origin(call);
  return {.kind = kind,
          .location = from.location,
          .tensor = from.tensor(),
          .step = 0,
          .axis = axis(call)};
}

std::string PlanWording::describe(const MemberCall& call) const {
  const Instruction& own = instruction(call);
  std::string& words =
      descriptions_[{own.origin, call.call->terms, own.call()->axes, is_written(call)}];
  if (words.empty()) {
    const Origin& from = origin(call);
    words = text("{}, over {}, for {}{}{} ({})", terms(call), axis(call), from.serves,
                 from.phase == Phase::backward ? " in the backward pass" : "",
                 is_written(call) ? "" : ", inserted", from.location);
  }
  return words;
}

std::string PlanWording::disagreement(const MemberCall& call, CallTerm term) const {
  return text("matching calls over {} disagree in {}", axis(call), term);
}

std::string PlanWording::never_made(const MemberCall& call, const std::vector<int>& ranks) const {
  return text("{} over {} waits for ever: {} the matching call", terms(call).info().name,
              axis(call), ranks_that(ranks, "never makes", "never make"));
}

// Rank by rank, with every call of a bucket, as each serves another tensor.
RankWords PlanWording::waits(const WaitGraph& /*graph*/, const BlockedCall& /*first*/) const {
  std::vector<MemberCall> calls;
  for (const TracedGroup& group : trace().groups) {
    for (const TracedMember& member : group.members) {
      for (const TracedCall& call : member.calls) calls.push_back({&group, member.rank, &call});
    }
  }
  std::ranges::sort(calls, {},
                    [](const MemberCall& own) { return std::pair(own.rank, own.call->moment); });
  RankWords words;
  words.reserve(calls.size());
  for (const MemberCall& call : calls) words.emplace_back(call.rank, describe(call));
  return words;
}

std::shared_ptr<const Evidence> PlanWording::drawing(std::span<const MemberCall> chain,
                                                     const std::vector<int>& idle) const {
  auto evidence = std::make_shared<Evidence>();
  for (const MemberCall& call : chain)
    evidence->waits.push_back({rank_ranges({call.rank}), describe(call)});
  if (!idle.empty()) evidence->waits.push_back({rank_ranges(idle)});
  return evidence;
}

// The user does not write the backward pass, so a rank lacks a call there only if no gradient
// reaches it.
Fault PlanWording::cause_of_lack(const MemberCall& call, Fault fault) const {
  return origin(call).phase == Phase::backward ? Fault::lost_in_backward : fault;
}

std::string PlanWording::unlisted(size_t lines) const {
  return text("and {} more", counted(int64_t(lines), "call"));
}

}  // namespace shardcheck::traces
