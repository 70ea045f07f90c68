#include "checker/postmortem/waits.hpp"

#include <algorithm>

#include "checker/calls/wording.hpp"
#include "checker/importers/account/group_layout.hpp"
#include "checker/result/evidence.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

const char* waited_in(Symptom symptom) {
  switch (symptom) {
    case Symptom::monitored_barrier: return "a monitored barrier";
    case Symptom::unique_id: return "the first use of a communicator";
    case Symptom::rendezvous: return "the rendezvous";
    case Symptom::stuck_watchdog: return "a call of CUDA that holds up the watchdog";
    default: return "a call";
  }
}

Finding hang_at(const Story& story, const Incident& wait, std::string headline,
                std::vector<int> ranks, std::string fix) {
  Finding finding{.kind = FindingKind::hang,
                  .headline = std::move(headline),
                  .ranks = std::move(ranks),
                  .details = {story.quoted(wait.quote)},
                  .fix = std::move(fix)};
  add_timeouts(finding, story);
  return finding;
}

// Ranks with such errors are not the cause of a hang, whoever names them.
bool waits_for_another(Symptom symptom) {
  return is_wait(symptom) && symptom != Symptom::monitored_barrier;
}

}  // namespace

void add_timeouts(Finding& finding, const Story& story) {
  std::map<std::string, std::vector<int>> by_place;
  std::set<int64_t> seen(finding.ranks.begin(), finding.ranks.end());
  seen.insert(not_known);
  for (const Incident& one : story.incidents) {
    if (!one.is_sure || !is_wait(one.symptom) || !seen.insert(one.who.rank).second) continue;
    const CodeLine code = story.code_of(int(one.who.rank));
    insert_sorted(by_place[waited_in(one.symptom) + (code ? " at " + cited(code.place) : "")],
                  int(one.who.rank));
  }
  constexpr size_t most_listed = 8;
  auto evidence = std::make_shared<Evidence>();
  for (const auto& [place, ranks] : by_place) {
    if (evidence->job_waits.size() < most_listed)
      finding.details.push_back(text("  {} in {}", ranks_that(ranks, "waits", "wait"), place));
    evidence->job_waits.push_back({ranks, place, finding.ranks});
  }
  finding.evidence = std::move(evidence);
}

std::optional<Finding> hang_of_named_ranks(const Story& story) {
  const auto first = std::ranges::find_if(
      story.incidents, [](const Incident& one) { return one.is_sure && !one.awaited.empty(); });
  if (first == story.incidents.end()) return std::nullopt;
  GroupLayout layout;
  bool is_world = true;
  for (const Incident& one : story.incidents) {
    if (one.symptom != first->symptom) continue;
    layout.add(one.group_rank, one.who.rank);
    is_world = is_world && (one.group_rank == not_known || one.who.rank <= one.group_rank);
  }
  const std::vector<int> waiting = story.ranks_with(waits_for_another);
  std::vector<int> ranks;
  for (const int member : first->awaited) {
    const std::optional<int> rank = is_world ? member : layout.rank_of(member);
    if (!rank) return std::nullopt;
    if (!std::ranges::binary_search(waiting, *rank)) insert_sorted(ranks, *rank);
  }
  if (ranks.empty()) return std::nullopt;
  const std::string headline =
      text("{} {}", ranks_that(ranks, "never reaches", "never reach"), waited_in(first->symptom));
  Finding finding = hang_at(story, *first, headline, ranks,
                            "See what it was doing instead: it took another branch, or is slow or "
                            "stuck outside communication. If it is only slow, raise the timeout.");
  if (is_world && story.account.ranks_heard.empty()) {
    finding.details.emplace_back(
        "The lines number the ranks within their group, which is taken to be the default one.");
  }
  return finding;
}

std::optional<Finding> hang_of_silent_ranks(const Story& story, const std::set<int>& also_waiting) {
  const Incident* wait = story.first(is_wait);
  if (!wait) return std::nullopt;
  std::set<int> victims = also_waiting;
  for (const int rank :
       story.ranks_with([](Symptom one) { return is_wait(one) || is_networks(one); }))
    victims.insert(rank);
  std::vector<int> silent;
  for (int rank = 0, count = story.account.least_ranks(); rank < count; ++rank) {
    if (victims.contains(rank)) continue;
    // A launcher may end some ranks just before they would have timed out too.
    if (!story.account.covers(rank) || 3 * (silent.size() + 1) > victims.size() + 1)
      return std::nullopt;
    silent.push_back(rank);
  }
  if (silent.empty()) return std::nullopt;
  return hang_at(
      story, *wait,
      text("only {} out, so the others wait for {}",
           ranks_that(silent, "never times", "never time"), silent.size() == 1 ? "it" : "them"),
      silent, advice_for(Fault::missing_collective, TraceSource::log));
}

std::optional<Finding> hang_of_nobody(const Story& story) {
  const Incident* wait = story.first(is_wait);
  if (!wait) return std::nullopt;
  const bool is_start = wait->symptom == Symptom::rendezvous;
  Finding finding = hang_at(
      story, *wait,
      is_start ? "some rank never reaches the rendezvous"
               : text("{} times out in {}", name_of(wait->who), waited_in(wait->symptom)),
      {},
      is_start ? "See that every host has started its ranks, with one world size and one address, "
                 "and can reach that address. Trace the output of every host."
               : advice_for(Fault::unseen_member, TraceSource::log));
  finding.location = location_of(wait->code);
  finding.details.emplace_back("The files do not show who is waited for, so no rank is blamed.");
  if (is_start) finding.cause = "rendezvous";
  return finding;
}

}  // namespace shardcheck::traces
