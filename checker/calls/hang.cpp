#include "checker/calls/hang.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "checker/calls/stalled.hpp"
#include "checker/result/evidence.hpp"
#include "core/base/text.hpp"
#include "core/comm/wait_graph.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

std::vector<int> listed(const std::set<int>& ranks) { return {ranks.begin(), ranks.end()}; }

using GroupAndTerms = std::pair<const TracedGroup*, int>;

// Training repeats itself. This is whether each of the last few calls has followed the one before
// it earlier too; null if the calls are too few to show a habit.
std::optional<bool> keeps_habit(const std::vector<GroupAndTerms>& made) {
  const size_t recent = std::min<size_t>(8, made.size() / 3);
  std::map<GroupAndTerms, std::set<GroupAndTerms>> followers;
  bool has_habit = false;
  for (size_t i = 1; i < made.size(); ++i) {
    std::set<GroupAndTerms>& seen = followers[made[i - 1]];
    has_habit = !seen.empty();
    if (seen.insert(made[i]).second && has_habit && i + recent >= made.size()) return false;
  }
  return has_habit ? std::optional(true) : std::nullopt;
}

class HangExplainer {
 public:
  explicit HangExplainer(const Wording& wording)
      : wording_(wording),
        trace_(wording.trace()),
        graph_(find_waits(trace_, is_plan() ? WaitOrder::as_written : WaitOrder::by_number)),
        stalled_(set_aside_stalled_ranks(trace_, graph_)) {}

  HangVerdict verdict() const {
    if (graph_.blocked_calls.empty()) return {std::nullopt, call_finished_alone()};
    std::optional<Finding> finding;
    for (const auto cause : {&HangExplainer::rank_that_never_came, &HangExplainer::absent_rank,
                             &HangExplainer::cycle, &HangExplainer::call_that_never_ends}) {
      if (!finding) finding = (this->*cause)();
    }
    if (finding && !is_plan()) finding->evidence = drawing_of_job();
    if (finding) return {std::move(finding)};
    const BlockedCall& blocked = graph_.blocked_calls[0];
    return {std::nullopt, text("{} not finished {}, which may only have been under way",
                               ranks_that(blocked.waiters, "had", "had"), name(blocked))};
  }

 private:
  // A plan has no clock and no earlier steps to go by, so its waits are told in the spec's order.
  bool is_plan() const { return trace_.source == TraceSource::plan; }

  static std::string name(const BlockedCall& blocked) { return call_name(blocked.example); }

  std::shared_ptr<const Evidence> drawing_of_job() const {
    auto evidence = std::make_shared<Evidence>();
    for (const BlockedCall& blocked : graph_.blocked_calls) {
      const std::optional<CallKind>& kind = wording_.terms(blocked.example).kind;
      evidence->job_waits.push_back(
          {blocked.waiters, (kind ? to_string(*kind) + ", " : "") + name(blocked),
           blocked.awaited.empty() ? blocked.example.group->absent : blocked.awaited});
    }
    return evidence;
  }

  std::string call_finished_alone() const {
    for (const TracedGroup& group : trace_.groups) {
      const TracedCall* furthest = nullptr;
      for (const TracedMember& member : group.members) {
        if (!member.calls.empty() &&
            (!furthest || member.calls.back().sequence > furthest->sequence))
          furthest = &member.calls.back();
      }
      for (const TracedMember& member : group.members) {
        const bool is_unseen = member.calls.empty() && member.begins_late;
        if (!furthest || is_unseen || !member.lacks(*furthest)) continue;
        return text("rank {} lacks {}, which others have finished: its {} may be older",
                    member.rank, call_name(group, furthest->sequence), trace_.source);
      }
    }
    return {};
  }

  // It points to `pointed`, or else to the example of `first`, and lists where each rank waits.
  Finding about(const BlockedCall& first, std::string headline, Fault fault,
                const MemberCall* pointed = nullptr) const {
    Finding finding = wording_.finding_about(pointed ? *pointed : first.example, FindingKind::hang);
    finding.headline = std::move(headline);
    finding.fix = wording_.advice(fault);
    wording_.add_rank_lines(finding, wording_.waits(graph_, first), "waits in", "wait in");
    return finding;
  }

  void add_last_calls(Finding& finding, const std::vector<int>& ranks) const {
    RankWords words;
    for (const int rank : ranks) {
      const auto last = graph_.last_call_of_rank.find(rank);
      if (last == graph_.last_call_of_rank.end() || last->second.call->position < 0) continue;
      words.emplace_back(
          rank, text("{}, {}", with_line(trace_, *last->second.call), call_name(last->second)));
    }
    wording_.add_rank_lines(finding, words, "last made", "last made");
  }

  void add_cause_of_desertion(Finding& finding, const BlockedCall& deserted) const {
    const int idle =
        *std::ranges::find_if(deserted.awaited, [&](int rank) { return !graph_.is_waiting(rank); });
    wording_.add_cause(finding, deserted.example, {.rank = idle});
  }

  // A send may be launched long before it is received, while a collective shows who is missing.
  bool is_nearer_the_cause(const BlockedCall& a, const BlockedCall& b) const {
    const auto key = [&](const BlockedCall& blocked) {
      return std::pair(trace_.source == TraceSource::dump && blocked.example.group->is_channel,
                       blocked.example.call->moment);
    };
    return key(a) < key(b);
  }

  std::optional<Finding> rank_that_never_came() const {
    std::set<int> idle;
    const BlockedCall* deserted = nullptr;
    for (const BlockedCall& blocked : graph_.blocked_calls) {
      for (const int rank : blocked.awaited) {
        if (graph_.is_waiting(rank)) continue;
        idle.insert(rank);
        if (!deserted || (!is_plan() && is_nearer_the_cause(blocked, *deserted)))
          deserted = &blocked;
      }
    }
    if (!deserted) return std::nullopt;
    const MemberCall& call = deserted->example;
    if (!stalled_.empty()) return stalled_ranks(*deserted, idle);
    // A desync report that is cut short leaves out the members that wait.
    const size_t unlisted = trace_.source == TraceSource::log ? call.group->absent.size() : 0;
    if (!is_plan() && !call.group->is_channel &&
        idle.size() > graph_.waits_of_rank.size() + unlisted)
      return extra_call(*deserted, listed(idle));
    const Fault fault =
        wording_.terms(call).is_transfer() ? Fault::missing_transfer : Fault::missing_collective;
    Finding finding = about(*deserted, wording_.never_made(call, listed(idle)),
                            wording_.cause_of_lack(call, fault));
    finding.ranks = listed(idle);
    finding.evidence = wording_.drawing({&call, 1}, finding.ranks);
    add_last_calls(finding, finding.ranks);
    add_cause_of_desertion(finding, *deserted);
    return finding;
  }

  Finding stalled_ranks(const BlockedCall& deserted, std::set<int> blamed) const {
    std::vector<int> ranks;
    RankWords words;
    for (const auto& [rank, own] : stalled_) {
      ranks.push_back(rank);
      blamed.erase(rank);
      words.emplace_back(rank, text("{}, {}, which others have finished",
                                    with_line(trace_, *own.call), call_name(own)));
    }
    Finding finding = about(deserted,
                            text("{} finishing calls, as after an error on a GPU",
                                 ranks_that(ranks, "has stopped", "have stopped")),
                            Fault::stalled, &stalled_.begin()->second);
    finding.cause = "stalled-gpu";
    wording_.add_rank_lines(finding, words, "still lists", "still list");
    add_last_calls(finding, listed(blamed));
    blamed.insert(ranks.begin(), ranks.end());
    finding.ranks = listed(blamed);
    return finding;
  }

  Finding extra_call(const BlockedCall& deserted, const std::vector<int>& idle) const {
    std::set<int> few;
    for (const BlockedCall& blocked : graph_.blocked_calls) {
      if (std::ranges::any_of(blocked.awaited, [&](int rank) { return !graph_.is_waiting(rank); }))
        few.insert(blocked.waiters.begin(), blocked.waiters.end());
    }
    Finding finding = about(deserted,
                            text("{} a call that {}", ranks_that(listed(few), "makes", "make"),
                                 ranks_that(idle, "never makes", "never make")),
                            Fault::extra_call);
    finding.ranks = listed(few);
    add_last_calls(finding, idle);
    add_cause_of_desertion(finding, deserted);
    return finding;
  }

  std::optional<Finding> absent_rank() const {
    std::set<int> absent;
    const BlockedCall* first = nullptr;
    for (const BlockedCall& blocked : graph_.blocked_calls) {
      const std::vector<int>& own = blocked.example.group->absent;
      if (!blocked.awaited.empty() || own.empty() || has_finished_somewhere(blocked)) continue;
      absent.insert(own.begin(), own.end());
      if (!first) first = &blocked;
    }
    // If most ranks are absent, their files were not collected, and that says nothing about them.
    if (!first || absent.size() > graph_.last_call_of_rank.size()) return std::nullopt;
    Finding finding = about(*first,
                            text("{} no {}, and the others wait in a call that needs {}",
                                 ranks_that(listed(absent), "left", "left"), trace_.source,
                                 absent.size() == 1 ? "it" : "them"),
                            Fault::absent_rank);
    finding.ranks = listed(absent);
    return finding;
  }

  std::optional<Finding> cycle() const {
    std::vector<RankWait> cycle = find_cycle(graph_);
    if (cycle.empty()) return std::nullopt;
    const auto rank_of = [](const RankWait& link) { return link.own.rank; };
    if (!is_plan())
      std::rotate(cycle.begin(), std::ranges::min_element(cycle, {}, rank_of), cycle.end());
    std::vector<MemberCall> calls;
    std::vector<std::string> steps;
    std::set<int> ranks;
    for (const RankWait& link : cycle) {
      calls.push_back(link.own);
      ranks.insert(link.own.rank);
      if (steps.size() < wording_.most_listed()) steps.push_back(std::to_string(link.own.rank));
    }
    if (cycle.size() > steps.size()) steps.push_back(text("... ({} ranks)", cycle.size()));
    const std::vector<int> strays = ranks_out_of_habit();
    const auto stray = std::ranges::find_if(
        cycle, [&](int rank) { return contains(strays, rank); }, rank_of);
    const RankWait& first = stray == cycle.end() ? cycle[0] : *stray;
    const bool all_transfers = std::ranges::all_of(
        calls, [&](const MemberCall& call) { return wording_.terms(call).is_transfer(); });
    Finding finding = about(
        graph_.blocked_calls[first.blocked_call],
        text("ranks wait for each other in a cycle: {} -> {}", join(steps, " -> "), calls[0].rank),
        all_transfers ? Fault::cycle_of_transfers : Fault::cycle, is_plan() ? &first.own : nullptr);
    finding.ranks = stray == cycle.end() ? listed(ranks) : strays;
    finding.evidence = wording_.drawing(calls, {});
    if (stray != cycle.end()) {
      finding.details.push_back(text("Only {} from the order of earlier calls.",
                                     ranks_that(strays, "departs", "depart")));
    }
    wording_.add_cause(finding, first.own, cycle[(&first - cycle.data() + 1) % cycle.size()].own);
    return finding;
  }

  // The waiting ranks that have left their habit, if at least as many have kept to theirs.
  std::vector<int> ranks_out_of_habit() const {
    std::map<int, std::map<int, GroupAndTerms>> steps_of_rank;
    for (const TracedGroup& group : trace_.groups) {
      for (const TracedMember& member : group.members) {
        if (!graph_.is_waiting(member.rank)) continue;
        for (const TracedCall& call : member.calls)
          steps_of_rank[member.rank].try_emplace(call.position, &group, call.terms);
      }
    }
    std::vector<int> strays;
    for (const auto& [rank, steps] : steps_of_rank) {
      const auto now = steps.find(graph_.waits_of_rank.at(rank)[0].own.call->position);
      std::vector<GroupAndTerms> made;
      for (auto step = steps.begin(); step != std::next(now); ++step) made.push_back(step->second);
      const std::optional<bool> keeps = keeps_habit(made);
      if (!keeps) return {};
      if (!*keeps) strays.push_back(rank);
    }
    return 2 * strays.size() <= steps_of_rank.size() ? strays : std::vector<int>{};
  }

  static std::vector<int> members_at(const BlockedCall& blocked, CallState state) {
    std::vector<int> ranks;
    for (const TracedMember& member : blocked.example.group->members) {
      const TracedCall* own = member.find(blocked.example.call->sequence);
      if (own && own->state == state) ranks.push_back(member.rank);
    }
    std::ranges::sort(ranks);
    return ranks;
  }

  static bool has_finished_somewhere(const BlockedCall& blocked) {
    return !members_at(blocked, CallState::finished).empty() &&
           members_at(blocked, CallState::timed_out).empty();
  }

  bool is_stuck(const BlockedCall& blocked) const {
    if (!blocked.awaited.empty()) return false;
    if (!members_at(blocked, CallState::timed_out).empty()) return true;
    const TracedGroup& group = *blocked.example.group;
    if (group.absent.empty() && blocked.waiters.size() == group.members.size() &&
        graph_.last_call_of_rank.size() > 1) {
      return true;
    }
    return std::ranges::any_of(graph_.blocked_calls, [&](const BlockedCall& other) {
      return contains(other.awaited, blocked.waiters[0]) &&
             !members_at(other, CallState::timed_out).empty();
    });
  }

  std::optional<Finding> call_that_never_ends() const {
    const BlockedCall* stuck = nullptr;
    for (const BlockedCall& blocked : graph_.blocked_calls) {
      if (is_stuck(blocked) && (!stuck || blocked.waiters.size() < stuck->waiters.size()))
        stuck = &blocked;
    }
    if (!stuck) return std::nullopt;
    const TracedGroup& group = *stuck->example.group;
    if (!group.is_complete || !group.absent.empty()) {
      Finding finding = about(*stuck, text("{} never ends", name(*stuck)), Fault::unseen_member);
      finding.details.push_back(text(
          "The ranks shown are the ones that wait. The cause may be a member that the {}s do "
          "not "
          "show{}, so no rank is blamed.",
          trace_.source, group.absent.empty() ? "" : ", such as " + rank_ranges(group.absent)));
      return finding;
    }
    const std::vector<int> queued = members_at(*stuck, CallState::queued);
    if (!queued.empty() && !members_at(*stuck, CallState::started).empty()) {
      Finding finding = about(
          *stuck,
          text("{} {}, but never started it", ranks_that(queued, "queued", "queued"), name(*stuck)),
          Fault::never_started);
      finding.ranks = queued;
      return finding;
    }
    Finding finding =
        about(*stuck, text("every member makes {}, and still it does not end", name(*stuck)),
              Fault::never_ends);
    if (members_at(*stuck, CallState::timed_out).empty())
      finding.details.emplace_back(
          "If the job was running well when dumped, the call was only under way.");
    return finding;
  }

  const Wording& wording_;
  const Trace& trace_;
  WaitGraph graph_;
  std::map<int, MemberCall> stalled_;
};

}  // namespace

HangVerdict find_hang(const Wording& wording) { return HangExplainer(wording).verdict(); }

}  // namespace shardcheck::traces
