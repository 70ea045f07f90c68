#include "checker/postmortem/fingerprints.hpp"

#include <algorithm>

#include "checker/calls/advice.hpp"
#include "checker/importers/account/group_layout.hpp"
#include "checker/postmortem/sides.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

using Claims = std::map<int64_t, std::pair<std::string, const FingerprintLine*>>;  // By rank.

std::string words_of(const Fingerprint& print) {
  return print.sequence == not_known ? print.call
                                     : text("{}, as call {}", print.call, print.sequence);
}

// If two fingerprints differ in length, an error decodes the other's length in its place.
std::string words_of_other(const FingerprintLine& line) {
  const bool is_garbled = line.other->sequence == 0 && !has(line.other->call, " of ");
  return is_garbled ? "something else" : words_of(*line.other);
}

// Errors of several groups cannot be told apart but by what they say, so the first one leads.
Claims claims_of_errors(const Story& story) {
  const FingerprintLine& first = story.account.mismatches[0];
  std::set<std::string> known{words_of(first.own)};
  if (first.other) known.insert(words_of_other(first));
  Claims claims;
  GroupLayout layout;
  bool is_world = true;
  std::vector<const FingerprintLine*> lines;
  for (const FingerprintLine& line : story.account.mismatches) {
    if (line.other && !known.contains(words_of(line.own)) && !known.contains(words_of_other(line)))
      continue;
    const int64_t rank = std::max(story.roster.resolved(line.who).rank, line.own.group_rank);
    layout.add(line.own.group_rank, rank);
    is_world = is_world && rank == line.own.group_rank;
    claims.try_emplace(rank, words_of(line.own), &line);
    if (line.other) lines.push_back(&line);
  }
  for (const FingerprintLine* line : lines) {
    const auto member = int(line->other->group_rank);
    if (const std::optional<int> rank = is_world ? member : layout.rank_of(member))
      claims.try_emplace(*rank, words_of_other(*line), line);
  }
  return claims;
}

// No rank gets past a call in which they differ, so it is the last of each that has reached it.
Claims claims_of_last_calls(const Account& account) {
  int64_t last = not_known;
  for (const auto& [rank, line] : account.last_fingerprints)
    last = std::max(last, line.own.sequence);
  Claims claims;
  for (const auto& [rank, line] : account.last_fingerprints) {
    if (line.own.sequence == last) claims.try_emplace(rank, words_of(line.own), &line);
  }
  return claims;
}

}  // namespace

std::optional<Finding> find_unlike_fingerprints(const Story& story) {
  const bool has_errors = !story.account.mismatches.empty();
  const Claims claims = has_errors ? claims_of_errors(story) : claims_of_last_calls(story.account);
  std::vector<std::pair<Speaker, std::string>> said;
  for (const auto& [rank, claim] : claims) said.emplace_back(Speaker{.rank = rank}, claim.first);
  const std::vector<Side> sides = sides_of(said);
  const Incident* error = story.first([](Symptom one) { return one == Symptom::mismatch; });
  if (sides.size() < 2 && !has_errors && !error) return std::nullopt;

  const auto kind_of = [](const Side& side) { return leading_word(side.words); };
  const bool is_of_one_kind =
      sides.size() > 1 && kind_of(sides[0]) == kind_of(sides.back()) &&
      sides[0].words.substr(0, sides[0].words.find(", as call")) !=
          sides.back().words.substr(0, sides.back().words.find(", as call"));
  Finding finding{.kind = FindingKind::mismatch,
                  .headline = "the ranks' fingerprints of a collective differ",
                  .ranks = minority_of(sides).ranks(),
                  .fix = is_of_one_kind
                             ? "Give the tensor one shape, type and device on every rank."
                             : advice_for(Fault::other_kind, TraceSource::log)};
  if (sides.empty() || (sides.size() < 2 && !has_errors)) {
    finding.headline = "the ranks of a call disagree";
    finding.location = location_of(error->code);
    finding.details = {story.quoted(error->quote),
                       "The rank that notices need not be the one at fault, so none is blamed."};
    finding.fix = "Run again with TORCH_DISTRIBUTED_DEBUG=DETAIL, which shows each rank's call.";
    return finding;
  }
  const int64_t odd = sides[0].members[0].rank;
  finding.location = location_of(story.code_of(int(odd)));
  finding.details.push_back(story.quoted(claims.at(odd).second->quote));
  constexpr size_t most_listed = 8;
  for (size_t i = 0; i < std::min(sides.size(), most_listed); ++i)
    finding.details.push_back(sides[i].line("calls", "call"));
  if (finding.ranks.empty())
    finding.details.emplace_back("No side is shown to be in the majority, so no rank is blamed.");
  return finding;
}

}  // namespace shardcheck::traces
