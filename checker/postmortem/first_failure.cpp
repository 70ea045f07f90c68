#include "checker/postmortem/first_failure.hpp"

#include <algorithm>

#include "checker/postmortem/death_wording.hpp"
#include "checker/postmortem/fingerprints.hpp"
#include "checker/postmortem/network.hpp"
#include "checker/postmortem/ras_counts.hpp"
#include "checker/postmortem/stacks.hpp"
#include "checker/postmortem/waits.hpp"
#include "checker/result/evidence.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

bool blames(const Finding& finding) { return !finding.ranks.empty() || !finding.hosts.empty(); }

bool share_a_rank(const std::vector<int>& a, const std::vector<int>& b) {
  return std::ranges::any_of(a, [&](int rank) { return std::ranges::binary_search(b, rank); });
}

std::set<int> waiters_in(const Finding& finding) {
  std::set<int> waiters;
  if (!finding.evidence) return waiters;
  for (const JobWait& wait : finding.evidence->job_waits)
    waiters.insert(wait.waiters.begin(), wait.waiters.end());
  return waiters;
}

class Postmortem {
 public:
  Postmortem(const Log& log, const CallSource& calls, Verdict& verdict,
             std::vector<std::string>& doubts)
      : log_(log),
        story_(log),
        findings_(verdict.findings),
        notes_(verdict.notes),
        doubts_(doubts),
        is_from_dumps_(calls.source == TraceSource::dump && !findings_.empty()),
        first_wait_(story_.first(is_wait)) {
    story_.roster.assume_hosts(calls.owners);
  }

  void run() {
    if (!has(FindingKind::mismatch)) {
      if (auto mismatch = find_unlike_fingerprints(story_)) findings_ = {std::move(*mismatch)};
    }
    if (findings_.empty() || (has(FindingKind::hang) && !blames(findings_[0]))) look_for_hang();
    const std::vector<Death> deaths = find_deaths(story_);
    if (!deaths.empty()) add_deaths(deaths);
    // The death of a process that may be any, even the launcher, does not explain a bad link.
    if (!has(FindingKind::mismatch) && (deaths.empty() || is_bare_exit(deaths[0]))) add_network();
    add_ending();
    if (findings_.empty()) return doubt_handled_errors();
    for (Finding& finding : findings_) add_hosts(finding);
    add_consequences(findings_[0]);
    add_notes();
  }

 private:
  bool has(FindingKind kind) const { return !findings_.empty() && findings_[0].kind == kind; }

  static bool is_bare_exit(const Death& death) {
    return death.ranks.empty() && death.cause.symptom == Symptom::exit && death.cause.exit_code > 0;
  }

  // The first that names a culprit stands, and else the first of all.
  void look_for_hang() {
    const std::set<int> waiters = findings_.empty() ? std::set<int>() : waiters_in(findings_[0]);
    for (HangVerdict hang :
         {HangVerdict{hang_of_named_ranks(story_)}, hang_in_ras_counts(story_),
          hang_in_stacks(story_), HangVerdict{hang_of_silent_ranks(story_, waiters)},
          HangVerdict{hang_of_nobody(story_)}}) {
      if (!hang.doubt.empty()) doubts_.push_back(std::move(hang.doubt));
      if (hang.finding && (findings_.empty() || (!blames(findings_[0]) && blames(*hang.finding))))
        findings_ = {std::move(*hang.finding)};
    }
  }

  void add_deaths(const std::vector<Death>& deaths) {
    // Of several, the one that the calls point to.
    const auto pointed = std::ranges::find_if(deaths, [&](const Death& death) {
      return (is_from_dumps_ || has(FindingKind::mismatch)) &&
             share_a_rank(death.ranks, findings_[0].ranks);
    });
    const Death& first = pointed == deaths.end() ? deaths[0] : *pointed;
    add_first_death(first);
    constexpr size_t most_findings = 4;
    for (const Death& death : deaths) {
      if (&death == &first || findings_.size() >= most_findings) continue;
      // A bare exit is most often a launcher's, or that of a rank which is already told of.
      if (death.cause.symptom == Symptom::exit &&
          (death.ranks.empty() || !death.cause.is_torchruns))
        continue;
      if (death.ranks.empty() && death.cause.symptom == first.cause.symptom) continue;
      findings_.push_back(finding_of_death(story_, death));
    }
  }

  void add_first_death(const Death& death) {
    Finding died = finding_of_death(story_, death);
    if (findings_.empty()) {
      if (death.cause.symptom == Symptom::unresponsive) died.kind = FindingKind::hang;
      return findings_.push_back(std::move(died));
    }
    Finding& calls = findings_[0];
    const bool is_blamed = share_a_rank(death.ranks, calls.ranks);
    // Once ranks have timed out, all sorts of code may raise.
    const bool is_late = death.cause.symptom == Symptom::exception && first_wait_ &&
                         precedes(first_wait_->quote, death.cause.quote);
    if (has(FindingKind::mismatch) || (is_late && !is_blamed))
      return findings_.push_back(std::move(died));
    if (death.ranks.empty() && !calls.ranks.empty()) return add_nameless_death(calls, died);
    // Without a timeout, a log's last calls may only show where its launcher has cut it off.
    if (!first_wait_ && !is_from_dumps_ && !is_blamed && !death.ranks.empty() &&
        death.cause.symptom != Symptom::unresponsive)
      return void(calls = std::move(died));
    // Dumps may show other ranks that have stopped too.
    const bool keeps_hang = is_from_dumps_ && !std::ranges::includes(death.ranks, calls.ranks);
    Finding hang = calls;
    calls = waited_for(std::move(died), hang);
    if (keeps_hang) findings_.insert(findings_.begin() + 1, std::move(hang));
  }

  Finding waited_for(Finding died, const Finding& hang) const {
    died.kind = FindingKind::hang;
    died.headline += text(", and others wait for {}", died.ranks.size() > 1 ? "them" : "it");
    died.axis = hang.axis;
    if (!died.location && is_from_dumps_) died.location = hang.location;
    if (!hang.evidence) return died;
    constexpr size_t most_listed = 8;
    auto evidence = std::make_shared<Evidence>();
    for (JobWait wait : hang.evidence->job_waits) {
      std::erase_if(wait.waiters,
                    [&](int rank) { return std::ranges::binary_search(died.ranks, rank); });
      if (wait.waiters.empty()) continue;
      if (wait.awaited.empty()) wait.awaited = died.ranks;
      std::ranges::sort(wait.waiters);
      if (evidence->job_waits.size() < most_listed)
        died.details.push_back(
            text("  {} in {}", ranks_that(wait.waiters, "waits", "wait"), wait.call));
      evidence->job_waits.push_back(std::move(wait));
    }
    died.evidence = std::move(evidence);
    return died;
  }

  // The waits show who it was.
  void add_nameless_death(Finding& hang, const Finding& died) const {
    hang.details.push_back(text("The files also show that {}:", died.headline));
    hang.details.push_back(died.details[0]);
    if (died.cause == "exception" || died.cause == "exit-status") return;
    hang.cause = died.cause;
    hang.fix = died.fix;
    hang.hosts = died.hosts.empty() ? story_.roster.hosts_of(hang.ranks) : died.hosts;
    hang.remedy = died.remedy;
    if (died.location) hang.location = died.location;
    if (died.cause != "gpu-fault" || hang.hosts.empty()) return;
    hang.remedy = Remedy::exclude_hosts;
    hang.fix = text("Restart without {}, and have its GPUs checked.", host_list(hang.hosts));
  }

  void add_network() {
    std::optional<Finding> lost = find_lost_connections(story_);
    if (!lost) return;
    const Incident& first = *story_.first(is_networks);
    const bool is_broken = lost->kind == FindingKind::network && lost->cause != "lost-peer";
    // Ranks that give up close their connections, as do those that the scheduler ends.
    if (const Incident* order = story_.first(is_schedulers);
        order && (order->symptom == Symptom::node_failure || precedes(order->quote, first.quote)))
      return;
    if (first_wait_ && (is_broken ? precedes(first_wait_->quote, first.quote)
                                  : !precedes(first.quote, first_wait_->quote)))
      return;
    if (has(FindingKind::hang) && !findings_[0].ranks.empty() &&
        (is_from_dumps_ || !is_broken ||
         (first_wait_ && !precedes(first.quote, first_wait_->quote)))) {
      if (is_broken) findings_.push_back(std::move(*lost));
      return;
    }
    if (has(FindingKind::hang)) lost->evidence = findings_[0].evidence;
    findings_ = {std::move(*lost)};
  }

  void add_ending() {
    const Incident* order = story_.first(
        [](Symptom one) { return is_schedulers(one) && one != Symptom::cancellation; });
    if (findings_.empty()) {
      for (const Story::Sort sort : std::initializer_list<Story::Sort>{
               is_schedulers, [](Symptom one) { return one == Symptom::job_failed; },
               [](Symptom one) { return one == Symptom::ended; }}) {
        if (!order) order = story_.first(sort);
      }
      if (order) findings_.push_back(finding_of_ending(story_, *order));
      return;
    }
    if (!order) return;
    Finding ending = finding_of_ending(story_, *order);
    Finding& first = findings_[0];
    // A host that fails takes its ranks with it, and Slurm may notice later than their peers.
    if (order->symptom == Symptom::node_failure && first.cause.empty() && has(FindingKind::hang)) {
      ending.ranks = first.ranks;
      first = waited_for(std::move(ending), Finding(first));
      return;
    }
    if (has(FindingKind::hang) && !first_wait_ && first.cause.empty()) {
      first.details.emplace_back(
          "No rank has timed out. If the job was running well when it was ended, a rank that is "
          "behind was only cut off.");
    }
    findings_.push_back(std::move(ending));
  }

  void doubt_handled_errors() {
    const Incident* last = nullptr;
    for (const Incident& one : story_.account.incidents()) {
      const int64_t moment = one.quote.moment;
      const bool has_gone_on =
          moment < log_.last_call_moment ||
          story_.account.files[one.quote.file].last_moment - moment > lines_of_going_on;
      if ((one.is_sure || !has_gone_on) && (!last || last->quote.moment < moment)) last = &one;
    }
    if (!last) return;
    doubts_.push_back(text("{} reports an error at {}, which may have ended it: {}",
                           name_of(last->who), story_.account.cited(last->quote),
                           last->quote.words));
  }

  void add_hosts(Finding& finding) const {
    if (finding.hosts.empty()) {
      finding.hosts = story_.roster.hosts_of(finding.ranks);
      if (!finding.hosts.empty()) {
        finding.details.push_back(
            text("{}{}.", ranks_that(finding.ranks, "runs", "run"), on_hosts(finding.hosts)));
        finding.details.back()[0] = 'R';
      }
    }
    if (finding.kind == FindingKind::hang && finding.cause.empty() && !finding.ranks.empty()) {
      if (const CodeLine code = story_.code_of(finding.ranks[0]))
        finding.location = location_of(code);
    }
    if (!finding.remedy) {
      finding.remedy =
          finding.kind == FindingKind::mismatch ? Remedy::change_code : Remedy::investigate;
    }
    if (!finding.evidence) return;
    auto evidence = std::make_shared<Evidence>(*finding.evidence);
    evidence->host_of_rank = story_.roster.hosts();
    finding.evidence = std::move(evidence);
  }

  void add_consequences(Finding& first) const {
    const auto others = [&](Story::Sort sort) {
      std::vector<int> ranks = story_.ranks_with(sort);
      std::erase_if(ranks, [&](int rank) { return std::ranges::binary_search(first.ranks, rank); });
      return ranks;
    };
    const std::vector<int> timed_out = others(is_wait);
    if (!timed_out.empty() &&
        (blames(first) || first.kind != FindingKind::hang || !first.cause.empty())) {
      first.consequences = std::ssize(timed_out);
      first.details.push_back(
          text("{} timed out because of it.", counted(first.consequences, "rank")));
    }
    if (const std::vector<int> lost = others(is_networks);
        !lost.empty() && first.kind != FindingKind::network)
      first.details.push_back(
          text("The lost connections of {} follow from it.", rank_ranges(lost)));
    const auto root = std::ranges::find_if(story_.incidents, &Incident::is_root_cause);
    if (root != story_.incidents.end() && !first.ranks.empty() &&
        std::ranges::none_of(story_.incidents, [&](const Incident& one) {
          return one.is_root_cause && std::ranges::binary_search(first.ranks, one.who.rank);
        })) {
      first.details.push_back(text(
          "torchrun's root cause, rank {}, is only the first that it saw exit.", root->who.rank));
    }
  }

  void add_notes() {
    if (story_.account.has_folded_failures) {
      notes_.emplace_back(
          "repeated lines are folded into one, which hides some ranks' errors and timeouts (under "
          "Ray, set RAY_DEDUP_LOGS=0)");
    }
    if (story_.roster.guesses_tasks() && !findings_[0].ranks.empty())
      notes_.emplace_back("a guess: each task's number is taken as its rank");
  }

  const Log& log_;
  Story story_;
  std::vector<Finding>& findings_;
  std::vector<std::string>& notes_;
  std::vector<std::string>& doubts_;
  bool is_from_dumps_;
  const Incident* first_wait_;
};

}  // namespace

void put_first_failure_first(const Log& log, const CallSource& calls, Verdict& verdict,
                             std::vector<std::string>& doubts) {
  doubts.insert(doubts.end(), log.account.doubts.begin(), log.account.doubts.end());
  Postmortem(log, calls, verdict, doubts).run();
}

}  // namespace shardcheck::traces
