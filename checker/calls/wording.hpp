#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "checker/calls/advice.hpp"
#include "core/base/finding.hpp"
#include "core/comm/wait_graph.hpp"

// How findings speak of calls. hang.hpp and mismatches.hpp work out what is wrong, for any source,
// and take their words from here. One call reads, in a job's files and in a spec's plan:
//
//   all_reduce of 12 float32 (train.py:40), call 3 of group 2 (mesh_tp)
//   all_reduce of 12 float32, op=sum, over tp, for y (mlp.yaml:17:19)
namespace shardcheck::traces {

/// What is said of each of some ranks.
using RankWords = std::vector<std::pair<int, std::string>>;

/// The words for a real job. PlanWording has those for a spec. `trace` must outlive it.
class Wording {
 public:
  explicit Wording(const Trace& trace) : trace_(trace) {}
  virtual ~Wording() = default;

  const Trace& trace() const { return trace_; }
  const CallTerms& terms(const MemberCall& call) const { return trace_.terms[call.call->terms]; }

  /// A finding that points to the call's line, and has no words yet.
  virtual Finding finding_about(const MemberCall& call, FindingKind kind) const;

  /// Words that are the same for ranks that make the same call at the same place.
  virtual std::string describe(const MemberCall& call) const;

  // Headlines.
  virtual std::string disagreement(const MemberCall& call, CallTerm term) const;
  virtual std::string never_made(const MemberCall& call, const std::vector<int>& ranks) const;

  /// Where each rank waits. `first` is the call that the finding is about.
  virtual RankWords waits(const WaitGraph& graph, const BlockedCall& first) const;

  /// A picture of waits that end at the ranks `idle`, or else form a cycle; null if there is none.
  virtual std::shared_ptr<const Evidence> drawing(std::span<const MemberCall> chain,
                                                  const std::vector<int>& idle) const;

  /// The fault to advise on, if some ranks lack `call` and it looks like `fault`.
  virtual Fault cause_of_lack(const MemberCall& call, Fault fault) const;

  /// Adds what else is known of why two ranks part at these calls. If `other` makes no more calls,
  /// it has only its rank.
  virtual void add_cause(Finding& finding, const MemberCall& one, const MemberCall& other) const;

  /// How many lines, or ranks of a cycle, are shown.
  virtual size_t most_listed() const { return 8; }

  /// Adds a line such as "ranks 0-2 wait in ..." for each distinct text.
  void add_rank_lines(Finding& finding, const RankWords& words, std::string_view singular,
                      std::string_view plural) const;

  std::string advice(Fault fault) const { return advice_for(fault, trace_.source); }

 private:
  /// "and 3 more"
  virtual std::string unlisted(size_t lines) const;

  const Trace& trace_;
};

/// "all_reduce of 12 float32 (train.py:40)"
std::string with_line(const Trace& trace, const TracedCall& call);

/// "rank 3 makes", "ranks 0-2 make"
std::string ranks_that(const std::vector<int>& ranks, std::string_view singular,
                       std::string_view plural);

/// "call 4 of group 0 (default_pg)"
std::string call_name(const TracedGroup& group, int64_t sequence);
std::string call_name(const MemberCall& call);

}  // namespace shardcheck::traces
