#pragma once

#include <map>
#include <tuple>

#include "checker/calls/wording.hpp"
#include "core/program/program.hpp"

namespace shardcheck::traces {

/// Speaks of the calls that `play_programs` has left in `trace` by their axes, and by the steps of
/// the spec that they serve.
class PlanWording final : public Wording {
 public:
  PlanWording(const Trace& trace, const MeshProgram& programs)
      : Wording(trace), programs_(programs) {}

  Finding finding_about(const MemberCall& call, FindingKind kind) const override;
  std::string describe(const MemberCall& call) const override;
  std::string disagreement(const MemberCall& call, CallTerm term) const override;
  std::string never_made(const MemberCall& call, const std::vector<int>& ranks) const override;
  RankWords waits(const WaitGraph& graph, const BlockedCall& first) const override;
  std::shared_ptr<const Evidence> drawing(std::span<const MemberCall> chain,
                                          const std::vector<int>& idle) const override;
  Fault cause_of_lack(const MemberCall& call, Fault fault) const override;
  size_t most_listed() const override { return 6; }

  /// By the user, rather than inserted.
  bool is_written(const MemberCall& call) const { return instruction(call).call()->written; }

 private:
  std::string unlisted(size_t lines) const override;

  const Instruction& instruction(const MemberCall& call) const;
  const Origin& origin(const MemberCall& call) const;
  std::string axis(const MemberCall& call) const;

  const MeshProgram& programs_;
  // Words are slow to make, and thousands of ranks may share them. By origin, terms and axes.
  mutable std::map<std::tuple<int, int, Axes, bool>, std::string> descriptions_;
};

}  // namespace shardcheck::traces
