#include "checker/calls/hang.hpp"

#include <algorithm>
#include <set>

#include "checker/calls/waits.hpp"
#include "checker/calls/wording.hpp"
#include "core/base/text.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

std::vector<int> listed(const std::set<int>& ranks) { return {ranks.begin(), ranks.end()}; }

// A call, by its group and its terms.
using Step = std::pair<const Group*, int>;

// Training repeats itself. This is whether each of the last few calls has followed the one before
// it earlier too; null if the calls are too few to show a habit.
std::optional<bool> keeps_habit(const std::vector<Step>& made) {
  const size_t recent = std::min<size_t>(8, made.size() / 3);
  std::map<Step, std::set<Step>> followers;
  bool has_habit = false;
  for (size_t i = 1; i < made.size(); ++i) {
    std::set<Step>& seen = followers[made[i - 1]];
    has_habit = !seen.empty();
    if (seen.insert(made[i]).second && has_habit && i + recent >= made.size()) return false;
  }
  return has_habit ? std::optional(true) : std::nullopt;
}

class HangReader {
 public:
  explicit HangReader(const Job& job) : job_(job), graph_(find_waits(job)) {}

  HangVerdict verdict() const {
    if (graph_.waits.empty()) return {std::nullopt, call_finished_alone()};
    std::optional<Finding> finding;
    for (const auto cause : {&HangReader::rank_that_never_came, &HangReader::absent_rank,
                             &HangReader::cycle, &HangReader::call_that_never_ends}) {
      if (!finding) finding = (this->*cause)();
    }
    if (finding) return {std::move(finding)};
    const Wait& wait = graph_.waits[0];
    return {std::nullopt, text("{} not finished {}, which may only have been under way",
                               ranks_that(wait.waiters, "had", "had"), name(wait))};
  }

 private:
  static std::string name(const Wait& wait) {
    return call_name(*wait.example.group, wait.example.call->sequence);
  }
  const Terms& terms(const Wait& wait) const { return job_.terms[wait.example.call->terms]; }

  std::string call_finished_alone() const {
    for (const Group& group : job_.groups) {
      const TracedCall* furthest = nullptr;
      for (const Member& member : group.members) {
        if (!member.calls.empty() &&
            (!furthest || member.calls.back().sequence > furthest->sequence))
          furthest = &member.calls.back();
      }
      for (const Member& member : group.members) {
        const bool is_unseen = member.calls.empty() && member.begins_late;
        if (!furthest || is_unseen || !lacks(member, *furthest)) continue;
        return text("rank {} lacks {}, which others have finished: its {} may be older",
                    member.rank, call_name(group, furthest->sequence), job_.source);
      }
    }
    return {};
  }

  // The headline, and where each rank waits, beginning with those in `first`.
  Finding about(const Wait& first, const std::string& headline) const {
    Finding finding =
        finding_about(job_, *first.example.group, *first.example.call, FindingKind::hang);
    std::vector<std::pair<int, std::string>> words;
    const auto add = [&](const Wait& wait) {
      const std::string tail =
          name(wait) + (wait.awaited.empty() ? "" : ", for " + rank_ranges(wait.awaited));
      for (const Member& member : wait.example.group->members) {
        const TracedCall* own = member.find(wait.example.call->sequence);
        if (!own || !contains(wait.waiters, member.rank)) continue;
        words.emplace_back(
            member.rank,
            text("{}, {}", describe(job_, job_.source == "log" ? *wait.example.call : *own), tail));
      }
    };
    add(first);
    for (const Wait& wait : graph_.waits) {
      if (&wait != &first) add(wait);
    }
    finding.headline = headline + rank_lines(words, "waits in", "wait in");
    return finding;
  }

  std::string last_calls(const std::vector<int>& ranks) const {
    std::vector<std::pair<int, std::string>> words;
    for (const int rank : ranks) {
      const auto last = graph_.last_call_of_rank.find(rank);
      if (last == graph_.last_call_of_rank.end()) continue;
      const Placed& placed = last->second;
      words.emplace_back(rank, text("{}, {}", describe(job_, *placed.call),
                                    call_name(*placed.group, placed.call->sequence)));
    }
    return rank_lines(words, "last made", "last made");
  }

  std::optional<Finding> rank_that_never_came() const {
    std::set<int> idle;
    const Wait* deserted = nullptr;
    for (const Wait& wait : graph_.waits) {
      for (const int rank : wait.awaited) {
        if (graph_.is_waiting(rank)) continue;
        idle.insert(rank);
        if (!deserted || wait.example.call->moment < deserted->example.call->moment)
          deserted = &wait;
      }
    }
    if (!deserted) return std::nullopt;
    if (idle.size() > graph_.waits_of_rank.size() && !deserted->example.group->is_channel)
      return extra_call(*deserted, listed(idle));
    Finding finding =
        about(*deserted, text("{} the {} that others wait in",
                              ranks_that(listed(idle), "never makes", "never make"),
                              terms(*deserted).is_transfer()  ? "other half of a transfer"
                              : terms(*deserted).kind.empty() ? "call"
                                                              : terms(*deserted).kind));
    finding.ranks = listed(idle);
    finding.headline += last_calls(finding.ranks);
    finding.fix = job_.source == "record"
                      ? "Make the call on every rank that takes part, whatever its data."
                      : "See what it did after its last call: it took another branch, ran out of "
                        "data, crashed, or is stuck outside communication.";
    return finding;
  }

  Finding extra_call(const Wait& deserted, const std::vector<int>& idle) const {
    std::set<int> few;
    for (const Wait& wait : graph_.waits) {
      if (std::ranges::any_of(wait.awaited, [&](int rank) { return !graph_.is_waiting(rank); }))
        few.insert(wait.waiters.begin(), wait.waiters.end());
    }
    Finding finding =
        about(deserted, text("{} a call that {}", ranks_that(listed(few), "makes", "make"),
                             ranks_that(idle, "never makes", "never make")));
    finding.ranks = listed(few);
    finding.headline += last_calls(idle);
    finding.fix = "Make the call on every rank of the group, or on none.";
    return finding;
  }

  std::optional<Finding> absent_rank() const {
    std::set<int> absent;
    const Wait* first = nullptr;
    for (const Wait& wait : graph_.waits) {
      const std::vector<int>& own = wait.example.group->absent;
      if (!wait.awaited.empty() || own.empty() || has_finished_somewhere(wait)) continue;
      absent.insert(own.begin(), own.end());
      if (!first) first = &wait;
    }
    // If most ranks are absent, their files were not collected, and that says nothing about them.
    if (!first || absent.size() > graph_.last_call_of_rank.size()) return std::nullopt;
    Finding finding = about(*first, text("{} no {}, and the others wait in a call that needs {}",
                                         ranks_that(listed(absent), "left", "left"), job_.source,
                                         absent.size() == 1 ? "it" : "them"));
    finding.ranks = listed(absent);
    finding.fix =
        "Look at the host and the output of each such rank: it crashed, was killed or "
        "stalled before it could write.";
    return finding;
  }

  std::optional<Finding> cycle() const {
    constexpr size_t most_links = 8;
    std::vector<Link> links = find_cycle(graph_);
    if (links.empty()) return std::nullopt;
    std::rotate(links.begin(), std::ranges::min_element(links, {}, &Link::rank), links.end());
    std::vector<std::string> steps;
    std::set<int> ranks;
    for (const Link& link : links) {
      ranks.insert(link.rank);
      if (steps.size() < most_links) steps.push_back(std::to_string(link.rank));
    }
    if (links.size() > most_links) steps.push_back(text("... ({} ranks)", links.size()));
    const std::vector<int> strays = ranks_out_of_habit();
    const auto stray =
        std::ranges::find_if(links, [&](const Link& link) { return contains(strays, link.rank); });
    Finding finding = about(
        graph_.waits[(stray == links.end() ? links[0] : *stray).wait],
        text("ranks wait for each other in a cycle: {} -> {}", join(steps, " -> "), links[0].rank));
    finding.ranks = listed(ranks);
    if (stray != links.end()) {
      finding.ranks = strays;
      finding.headline += text("\nOnly {} from the order of earlier calls.",
                               ranks_that(strays, "departs", "depart"));
    }
    const bool all_transfers = std::ranges::all_of(
        links, [&](const Link& link) { return terms(graph_.waits[link.wait]).is_transfer(); });
    finding.fix = all_transfers ? "A send may block until it is received. Let one side receive "
                                  "first, or start both together with batch_isend_irecv."
                                : "Make these calls in one order on every rank, and skip none.";
    return finding;
  }

  // The waiting ranks that have left their habit, if at least as many have kept to theirs.
  std::vector<int> ranks_out_of_habit() const {
    std::map<int, std::map<int, Step>> steps_of_rank;
    for (const Group& group : job_.groups) {
      for (const Member& member : group.members) {
        if (!graph_.is_waiting(member.rank)) continue;
        for (const TracedCall& call : member.calls)
          steps_of_rank[member.rank].try_emplace(call.position, &group, call.terms);
      }
    }
    std::vector<int> strays;
    for (const auto& [rank, steps] : steps_of_rank) {
      const Placed& waited = graph_.waits[graph_.waits_of_rank.at(rank)[0]].example;
      const auto own = std::ranges::find(waited.group->members, rank, &Member::rank);
      const auto now = steps.find(own->find(waited.call->sequence)->position);
      std::vector<Step> made;
      for (auto step = steps.begin(); step != std::next(now); ++step) made.push_back(step->second);
      const std::optional<bool> keeps = keeps_habit(made);
      if (!keeps) return {};
      if (!*keeps) strays.push_back(rank);
    }
    return 2 * strays.size() <= steps_of_rank.size() ? strays : std::vector<int>{};
  }

  static std::vector<int> members_at(const Wait& wait, Progress progress) {
    std::vector<int> ranks;
    for (const Member& member : wait.example.group->members) {
      const TracedCall* own = member.find(wait.example.call->sequence);
      if (own && own->progress == progress) ranks.push_back(member.rank);
    }
    std::ranges::sort(ranks);
    return ranks;
  }

  static bool has_finished_somewhere(const Wait& wait) {
    return !members_at(wait, Progress::finished).empty() &&
           members_at(wait, Progress::timed_out).empty();
  }

  bool is_stuck(const Wait& wait) const {
    if (!wait.awaited.empty()) return false;
    if (!members_at(wait, Progress::timed_out).empty()) return true;
    const Group& group = *wait.example.group;
    if (group.absent.empty() && wait.waiters.size() == group.members.size() &&
        graph_.last_call_of_rank.size() > 1) {
      return true;
    }
    return std::ranges::any_of(graph_.waits, [&](const Wait& other) {
      return contains(other.awaited, wait.waiters[0]) &&
             !members_at(other, Progress::timed_out).empty();
    });
  }

  std::optional<Finding> call_that_never_ends() const {
    const Wait* stuck = nullptr;
    for (const Wait& wait : graph_.waits) {
      if (is_stuck(wait) && (!stuck || wait.waiters.size() < stuck->waiters.size())) stuck = &wait;
    }
    if (!stuck) return std::nullopt;
    const Group& group = *stuck->example.group;
    if (!group.is_complete || !group.absent.empty()) {
      Finding finding = about(*stuck, text("{} never ends", name(*stuck)));
      finding.headline += text(
          "\nThe ranks shown are the ones that wait. The cause may be a member that the {}s do not "
          "show{}, so no rank is blamed.",
          job_.source, group.absent.empty() ? "" : ", such as " + rank_ranges(group.absent));
      finding.fix = "Collect every rank's output and Flight Recorder dump, and trace those.";
      return finding;
    }
    const std::vector<int> queued = members_at(*stuck, Progress::queued);
    if (!queued.empty() && !members_at(*stuck, Progress::started).empty()) {
      Finding finding = about(*stuck, text("{} {}, but never started it",
                                           ranks_that(queued, "queued", "queued"), name(*stuck)));
      finding.ranks = queued;
      finding.fix = "Look at what its GPU was running: an earlier kernel has not ended.";
      return finding;
    }
    Finding finding =
        about(*stuck, text("every member makes {}, and still it does not end", name(*stuck)));
    if (members_at(*stuck, Progress::timed_out).empty())
      finding.headline += "\nIf the job was running well when dumped, the call was only under way.";
    finding.fix =
        "Check that the ranks give it one root, reduction and set of splits, which the "
        "trace may not show; then the network and the GPUs.";
    return finding;
  }

  const Job& job_;
  WaitGraph graph_;
};

}  // namespace

HangVerdict find_hang(const Job& job) { return HangReader(job).verdict(); }

}  // namespace shardcheck::traces
