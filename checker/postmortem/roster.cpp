#include "checker/postmortem/roster.hpp"

#include <algorithm>

#include "checker/importers/account/reader.hpp"

namespace shardcheck::traces {

bool may_be_same_host(std::string_view a, std::string_view b) {
  if (a.size() > b.size()) std::swap(a, b);
  return a.empty() || a == b || (b.starts_with(a) && b[a.size()] == '.');
}

Roster::Roster(const Log& log) : account_(log.account) {
  for (const Launched& one : account_.launched) {
    for (int rank = one.first; !one.host.empty() && rank < one.first + one.count; ++rank)
      hosts_.try_emplace(rank, one.host);
  }
  learn_from_nccl(log);
  for (const Speaker& who : account_.speakers()) learn(who);
  for (const Incident& incident : account_.incidents()) learn(incident.who);
  judge_tasks();
  for (const Speaker& who : account_.speakers()) {
    if (const Speaker known = resolved(who); known.rank != not_known && !known.host.empty())
      hosts_.try_emplace(int(known.rank), known.host);
  }
}

void Roster::learn(const Speaker& who) {
  if (who.task != not_known && !who.host.empty()) host_of_task_.try_emplace(who.task, who.host);
  if (who.rank == not_known) return;
  if (!who.host.empty()) hosts_.try_emplace(int(who.rank), who.host);
  if (who.pid != not_known) by_pid_.emplace(who.pid, who);
  if (who.local_rank != not_known)
    by_local_rank_[{who.file, who.task, who.local_rank}].insert(who.rank);
}

// The members of the largest communicator are the ranks, unless there are several such.
void Roster::learn_from_nccl(const Log& log) {
  int64_t size = account_.least_ranks();
  for (const Handle& handle : log.handles) size = std::max(size, handle.size);
  std::map<int64_t, const Header*> owners;
  for (const Handle& handle : log.handles) {
    if (handle.size != size || !handle.has_init()) continue;
    if (owners.try_emplace(handle.index, &handle.owner).first->second->pid != handle.owner.pid)
      return;
  }
  for (const auto& [rank, owner] : owners)
    learn({.rank = rank, .pid = owner->pid, .host = owner->host});
}

// A lone task, or fewer tasks than ranks, must start the ranks itself.
void Roster::judge_tasks() {
  int64_t last_task = 0;
  for (const Speaker& who : account_.speakers()) {
    if (who.task == not_known || who.rank == not_known) continue;
    if (who.task != who.rank) return;
    are_tasks_confirmed_ = are_tasks_confirmed_ || who.task > 0;
  }
  bool lists_all_tasks = false;
  for (const Incident& incident : account_.incidents()) {
    last_task = std::max(last_task, incident.who.task);
    lists_all_tasks =
        lists_all_tasks || (incident.who.task != not_known && incident.exit_code == -15);
  }
  tasks_are_ranks_ =
      are_tasks_confirmed_ || (!account_.has_launcher && last_task > 0 &&
                               !(lists_all_tasks && account_.least_ranks() > last_task + 1));
}

Speaker Roster::resolved(Speaker who) const {
  if (const auto found = host_of_task_.find(who.task);
      who.host.empty() && found != host_of_task_.end())
    who.host = found->second;
  std::set<int64_t> ranks;
  if (who.rank == not_known && who.pid != not_known) {
    for (auto [entry, end] = by_pid_.equal_range(who.pid); entry != end; ++entry) {
      if (may_be_same_host(entry->second.host, who.host)) ranks.insert(entry->second.rank);
    }
  }
  const auto local = by_local_rank_.find({who.file, who.task, who.local_rank});
  // In a file of several hosts, each has that local rank.
  if (ranks.empty() && local != by_local_rank_.end() &&
      (who.task != not_known ||
       std::ranges::count(account_.launched, who.file, &Launched::file) < 2))
    ranks = local->second;
  if (who.rank == not_known && ranks.size() == 1) who.rank = *ranks.begin();
  if (who.rank == not_known && tasks_are_ranks_) who.rank = who.task;
  if (who.rank == not_known && who.local_rank == not_known && who.task == not_known &&
      who.file < std::ssize(account_.files))
    who.rank = rank_named_in(account_.files[who.file].path);
  if (const auto found = hosts_.find(int(who.rank)); found != hosts_.end())
    who.host = found->second;
  return who;
}

void Roster::assume_hosts(const std::map<int, Header>& owners) {
  for (const auto& [rank, owner] : owners) hosts_.try_emplace(rank, owner.host);
}

std::vector<std::string> Roster::hosts_of(const std::vector<int>& ranks) const {
  std::vector<std::string> hosts;
  std::set<std::string_view> seen;
  for (const int rank : ranks) {
    const auto found = hosts_.find(rank);
    if (found != hosts_.end() && seen.insert(found->second).second) hosts.push_back(found->second);
  }
  return hosts;
}

}  // namespace shardcheck::traces
