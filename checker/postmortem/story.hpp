#pragma once

#include "checker/postmortem/roster.hpp"
#include "core/base/finding.hpp"

namespace shardcheck::traces {

/// A job that prints so many lines after an error, and no failure, has gone on from it.
constexpr int64_t lines_of_going_on = 200;

/// A job's incidents, each with its rank and host where the roster can tell them, and the words
/// that all findings about them share. `log` must outlive it.
class Story {
 public:
  using Sort = bool (*)(Symptom);

  explicit Story(const Log& log);

  /// The earliest that is sure; null if there is none.
  const Incident* first(Sort is_of_sort) const;

  /// Those that surely have such an incident, ascending.
  std::vector<int> ranks_with(Sort is_of_sort) const;

  /// A detail of a finding: the place in the log, and its words.
  std::string quoted(const Quote& quote) const;

  /// The last line of the user's code that any of the rank's tracebacks or stacks shows.
  CodeLine code_of(int rank) const;

  const Account& account;
  Roster roster;
  std::vector<Incident> incidents;  ///< In the order in which they were read.
  std::vector<Stack> stacks;

 private:
  std::map<int64_t, CodeLine> code_of_rank_;
};

/// "rank 5 on node-a", "process 4102 on node-a", "a process"
std::string name_of(const Speaker& who);

/// " on node-a, node-b"; empty for none.
std::string on_hosts(const std::vector<std::string>& hosts);

/// "node-a, node-b and 3 more"
std::string host_list(const std::vector<std::string>& hosts);

/// It quotes the line as the traceback has it, since the file here may have changed.
Location location_of(const CodeLine& code);

}  // namespace shardcheck::traces
