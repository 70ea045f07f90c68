#include "checker/postmortem/ras_counts.hpp"

#include <algorithm>

#include "checker/postmortem/sides.hpp"
#include "checker/result/evidence.hpp"

namespace shardcheck::traces {
namespace {

// How one process stands against the majorities of its communicators.
struct Standing {
  std::set<const RasCommunicator*> behind_in = {};
  std::set<const RasCommunicator*> ahead_in = {};
  std::vector<std::string> lines = {};
};

Speaker process_of(const Story& story, const RasCommunicator& communicator, const RasRank& member) {
  const Speaker who =
      story.roster.resolved({.rank = communicator.is_world ? member.index : not_known,
                             .pid = member.pid,
                             .host = member.host,
                             .file = communicator.quote.file});
  return {.rank = who.rank, .pid = who.pid, .host = who.host};
}

std::map<Speaker, Standing> standings_in(const Story& story, const RasReport& report) {
  std::map<Speaker, Standing> standings;
  for (const auto& [hash, communicator] : report.communicators) {
    for (const auto& [kind, counts] : communicator.counts) {
      if (counts.size() < 2) continue;
      // On a tie, the lower count is the odd one.
      const auto usual = std::ranges::max_element(
          counts, {}, [](const auto& entry) { return std::pair(entry.second.size, entry.first); });
      for (const auto& [count, members] : counts) {
        if (count == usual->first) continue;
        for (const RasRank& member : members.listed) {
          Standing& own = standings[process_of(story, communicator, member)];
          (count < usual->first ? own.behind_in : own.ahead_in).insert(&communicator);
          own.lines.push_back(text("{} {} calls, where {} of the communicator launched {}", count,
                                   kind, counted(usual->second.size, "rank"), usual->first));
        }
      }
    }
  }
  return standings;
}

// As JSON, a report lists everyone, so it shows who waits in some other communicator.
std::set<Speaker> processes_in_the_lead(const Story& story, const RasReport& report) {
  std::set<Speaker> leaders;
  for (const auto& [hash, communicator] : report.communicators) {
    for (const auto& [kind, counts] : communicator.counts) {
      if (counts.size() < 2) continue;
      for (const RasRank& member : counts.rbegin()->second.listed)
        leaders.insert(process_of(story, communicator, member));
    }
  }
  return leaders;
}

bool has_same_counts(const RasReport& a, const RasReport& b) {
  return std::ranges::equal(
      a.communicators, b.communicators, [](const auto& one, const auto& other) {
        return one.first == other.first && one.second.counts == other.second.counts;
      });
}

const RasCommunicator* first_uneven(const RasReport& report) {
  for (const auto& [hash, communicator] : report.communicators) {
    for (const auto& [kind, counts] : communicator.counts) {
      if (counts.size() > 1) return &communicator;
    }
  }
  return nullptr;
}

enum class Oddity : uint8_t { other_calls, behind, ahead, none };

Oddity oddity_of(const Standing& own, bool leads) {
  if (std::ranges::any_of(own.behind_in, [&](auto* one) { return own.ahead_in.contains(one); }))
    return Oddity::other_calls;
  if (own.behind_in.empty()) return Oddity::ahead;
  return leads ? Oddity::none : Oddity::behind;
}

Finding blame_counts(const Story& story, const RasReport& report, const RasCommunicator& uneven) {
  const std::map<Speaker, Standing> standings = standings_in(story, report);
  const std::set<Speaker> leaders = processes_in_the_lead(story, report);
  // The rank that the others wait for is behind in more communicators than those that it holds up.
  const auto weight = [&](const auto& entry) {
    return std::pair(oddity_of(entry.second, leaders.contains(entry.first)),
                     -std::ssize(entry.second.behind_in));
  };
  Finding finding{
      .kind = FindingKind::hang,
      .headline = "the ranks of a communicator have launched unequally many collectives",
      .details = {story.quoted(uneven.quote)},
      .fix = "Run `ncclras -v`, or `ncclras -f json`, which list more ranks."};
  const auto worst = std::ranges::min_element(standings, {}, weight);
  if (worst == standings.end()) return finding;
  const Oddity oddity = weight(*worst).first;
  if (oddity == Oddity::none) {
    finding.fix = advice_for(Fault::cycle, TraceSource::log);
    return finding;
  }
  Side blamed{oddity == Oddity::behind  ? "the collective that the others have"
              : oddity == Oddity::ahead ? "a collective that the others have not"
                                        : "other collectives than the rest"};
  const Standing& example = worst->second;
  finding.details = {story.quoted(
      (*(oddity == Oddity::ahead ? example.ahead_in : example.behind_in).begin())->quote)};
  constexpr size_t most_lines = 9;
  for (const auto& entry : standings) {
    const auto& [who, own] = entry;
    if (weight(entry) != weight(*worst)) continue;
    blamed.members.push_back(who);
    if (!who.host.empty() && std::ranges::count(finding.hosts, who.host) == 0)
      finding.hosts.push_back(who.host);
    for (const std::string& line : own.lines) {
      if (finding.details.size() < most_lines)
        finding.details.push_back(text("  {} has launched {}", name_of(who), line));
    }
  }
  finding.headline =
      trimmed(oddity == Oddity::behind ? blamed.line("never launches", "never launch")
                                       : blamed.line("launches", "launch"));
  finding.ranks = blamed.ranks();
  if (oddity == Oddity::other_calls) finding.kind = FindingKind::mismatch;
  finding.fix = advice_for(oddity == Oddity::behind  ? Fault::missing_collective
                           : oddity == Oddity::ahead ? Fault::extra_call
                                                     : Fault::other_kind,
                           TraceSource::log);
  const std::vector<int> waiting = Side{{}, {leaders.begin(), leaders.end()}}.ranks();
  if (oddity == Oddity::behind && !waiting.empty()) {
    finding.evidence = std::make_shared<Evidence>(
        Evidence{.job_waits = {{waiting, "a collective", finding.ranks}}});
  }
  return finding;
}

}  // namespace

HangVerdict hang_in_ras_counts(const Story& story) {
  const std::vector<RasReport>& reports = story.account.ras_reports;
  if (reports.empty()) return {};
  const RasCommunicator* uneven = first_uneven(reports.back());
  if (!uneven) return {};
  const std::string place = story.account.cited(uneven->quote);
  if (reports.size() > 1 && !has_same_counts(reports[0], reports[1])) {
    return {std::nullopt,
            text("the counts of the RAS report at {} differ from the last one's, so the job was "
                 "still moving",
                 place)};
  }
  if (reports.size() == 1 && !story.first(is_wait)) {
    return {std::nullopt,
            text("the RAS report at {} has some ranks behind, as a running job may: run `ncclras` "
                 "again, and trace both reports",
                 place)};
  }
  return {blame_counts(story, reports.back(), *uneven)};
}

}  // namespace shardcheck::traces
