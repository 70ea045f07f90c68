#pragma once

#include "checker/importers/logs/log.hpp"

namespace shardcheck::traces {

/// Who is who in a job. One line names a rank, another a process and its host, and a third only a
/// local rank: this joins them, where the logs leave no doubt.
class Roster {
 public:
  explicit Roster(const Log& log);

  /// With its rank and its host, where those can be told.
  Speaker resolved(Speaker who) const;

  /// For ranks that were numbered by a guess, which the finding that uses them has too.
  void assume_hosts(const std::map<int, Header>& owners);

  const std::map<int, std::string>& hosts() const { return hosts_; }

  /// Each once, in the order of the ranks.
  std::vector<std::string> hosts_of(const std::vector<int>& ranks) const;

  /// Whether Slurm's or MPI's tasks are taken for ranks, though no line shows that they are.
  bool guesses_tasks() const { return tasks_are_ranks_ && !are_tasks_confirmed_; }

 private:
  void learn(const Speaker& who);
  void learn_from_nccl(const Log& log);
  void judge_tasks();

  const Account& account_;
  std::map<int, std::string> hosts_;
  std::map<int64_t, std::string> host_of_task_;
  std::multimap<int64_t, Speaker> by_pid_;
  std::map<std::tuple<int, int64_t, int64_t>, std::set<int64_t>> by_local_rank_;  // File and task.
  bool tasks_are_ranks_ = false;
  bool are_tasks_confirmed_ = false;
};

/// Whether they may be one host: one is not known, or is the other without its domain.
bool may_be_same_host(std::string_view a, std::string_view b);

}  // namespace shardcheck::traces
