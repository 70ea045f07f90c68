#include "checker/importers/account/account.hpp"

#include <algorithm>

#include "core/base/text.hpp"

namespace shardcheck::traces {

void Account::add(Incident incident) {
  constexpr int64_t longest_chain = 200;
  const bool is_nameless = incident.who.rank == not_known;
  // Lines with no prefix may be any process's. Their numbers in the group tell waiting ones apart.
  std::tuple key(
      incident.symptom, incident.is_sure, incident.who, incident.peer,
      is_nameless && !is_own_failure(incident.symptom) ? incident.group_rank : not_known);
  auto place = places_.find(key);
  // An early exception may be some helper's, so the last burst of them has a place too.
  const auto is_much_later = [&] {
    return is_nameless && incident.symptom == Symptom::exception && incident.is_sure &&
           place != places_.end() &&
           incident.quote.moment - incidents_[place->second].quote.moment > longest_chain;
  };
  if (is_much_later()) {
    std::get<int64_t>(key) = 0;
    place = places_.find(key);
  }
  if (place == places_.end()) {
    if (++counts_[incident.symptom] > most_processes) return;
    places_.emplace(key, incidents_.size());
    incidents_.push_back(std::move(incident));
    return;
  }
  // Of a chain of exceptions the last is the one raised, and of handled errors the last is the
  // nearest to the job's end. Otherwise the first stands, as the job may have been restarted.
  Incident& kept = incidents_[place->second];
  const bool goes_on = incident.symptom == Symptom::exception && !is_nameless &&
                       incident.quote.moment - kept.quote.moment < longest_chain;
  if (goes_on || !incident.is_sure || is_much_later()) {
    if (!incident.code && (goes_on || incident.quote.moment == kept.quote.moment))
      incident.code = kept.code;
    kept = std::move(incident);
    return;
  }
  if (!kept.code) kept.code = incident.code;
  if (incident.awaited.size() > kept.awaited.size()) {
    kept.awaited = std::move(incident.awaited);
    kept.quote = std::move(incident.quote);
  }
}

void Account::introduce(const Speaker& speaker) {
  if (speakers_.size() < 4 * most_processes) speakers_.insert(speaker);
}

std::string Account::cited(const Quote& quote) const {
  return text("{}:{}", files[quote.file].path, quote.line);
}

bool Account::covers(int rank) const {
  if (has_folded_failures) return false;
  if (rank < std::ssize(ranks_heard) && ranks_heard[rank]) return true;
  if (launched.empty()) return has_launchers_end;
  // A file with the summaries of several hosts is the whole job's.
  return std::ranges::any_of(launched, [&](const Launched& one) {
    return (rank >= one.first && rank < one.first + one.count) ||
           (one.file == launched[0].file && one.first != launched[0].first);
  });
}

int Account::least_ranks() const {
  int count = int(ranks_heard.size());
  for (const Launched& one : launched) count = std::max(count, one.first + one.count);
  return count;
}

}  // namespace shardcheck::traces
