// What torchrun says as it ends its ranks, and its summary of their failures.
#include <algorithm>
#include <utility>

#include "checker/importers/account/messages.hpp"

namespace shardcheck::traces {
namespace {

// What follows `key` and its colon, in a line of the summary such as `  host      : node-a`.
std::string_view summary_field(std::string_view body, std::string_view key) {
  return trimmed(after(body, text("{:<10}: ", key)));
}

// The line's own process, from `W0312 10:21:05.101000 4000 api.py:897]`. Older lines lack it.
int64_t agent_pid(std::string_view body) {
  return logged_time(body) ? number_after(after(body, " "), " ") : not_known;
}

class TorchrunReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override {
    return {" closing signal ",
            "failed (exitcode: ",
            " death signal",
            "ChildFailedError",
            "time      : ",
            "host      : ",
            "rank      : ",
            "exitcode  : ",
            "traceback : ",
            "Root Cause (first ",
            "torch/distributed/run.py"};
  }

  bool read(LogLine& line) override {
    const std::string_view body = line.body;
    if (has_any(body, {"ChildFailedError", "torch/distributed/run.py"}))
      account_.has_launcher = true;
    if (has(body, "ChildFailedError")) account_.has_launchers_end = true;
    if (has(body, " closing signal ")) {
      account_.has_launcher = true;
      if (Agent* agent = agent_of(line)) remember(agent->closed, number_after(body, "process "));
      account_.add(line.incident(Symptom::ended));
    } else if (has(body, " death signal")) {
      account_.add(line.incident(Symptom::cancellation));
    } else if (has(body, "failed (exitcode: ")) {
      read_first_failure(line);
    } else if (line.speaker.rank == not_known) {
      read_summary(line);
    }
    constexpr int64_t longest_traceback = 2000;
    if (line.moment - traceback_start_ > longest_traceback) in_traceback_.reset();
    return in_traceback_.has_value();
  }

  void end_file() override {
    std::map<int64_t, Launched> by_first_rank;
    std::set<int64_t> closed;
    std::map<int64_t, const Agent*> agent_of_failed;
    for (const auto& [key, agent] : agents_) {
      closed.insert(agent.closed.begin(), agent.closed.end());
      for (const int64_t pid : agent.failed) agent_of_failed[pid] = &agent;
    }
    std::set<int64_t> listed;
    for (const auto& [rank, entry] : entries_) listed.insert(entry.who.pid);
    for (auto& [rank, entry] : entries_) {
      const Speaker& who = entry.who;
      const auto agent = agent_of_failed.find(who.pid);
      if (agent == agent_of_failed.end() && closed.contains(who.pid))
        entry.symptom = Symptom::ended;
      const int first = int(who.rank - who.local_rank);
      Launched& own =
          by_first_rank.try_emplace(first, Launched{who.host, first, 0, who.file}).first->second;
      own.count = std::max(own.count, int(who.local_rank) + 1);
      // Agents that cannot be told apart, or one that has restarted its ranks, give no count.
      if (agent != agent_of_failed.end() && agent->second->failed.size() == 1) {
        own.count = std::max(own.count, int(agent->second->closed.size()) + 1);
        own.lists_all = std::ranges::includes(listed, agent->second->closed);
      }
      account_.introduce(who);
      account_.add(entry);
    }
    for (Incident& failure : first_failures_) {
      if (!listed.contains(failure.who.pid)) account_.add(std::move(failure));
    }
    for (auto& [first, one] : by_first_rank) account_.launched.push_back(std::move(one));
    agents_.clear();
    drafts_.clear();
    entries_.clear();
    first_failures_.clear();
    in_traceback_.reset();
  }

 private:
  struct Agent {
    std::set<int64_t> closed;  // The processes that it has sent a signal.
    std::set<int64_t> failed;
  };

  void remember(std::set<int64_t>& pids, int64_t pid) {
    if (pid != not_known && pids_++ < 4 * Account::most_processes) pids.insert(pid);
  }

  Agent* agent_of(const LogLine& line) {
    if (agents_.size() >= Account::most_processes) return nullptr;
    return &agents_[{line.speaker.task, agent_pid(line.body)}];
  }

  // `failed (exitcode: -9) local_rank: 1 (pid: 4102) of binary: python`
  void read_first_failure(const LogLine& line) {
    account_.has_launcher = true;
    const int code = signed_after(line.body, "exitcode: ").value_or(1);
    Incident failure = line.incident(code == -15 ? Symptom::exit : symptom_of_exit(code));
    failure.who.local_rank = rank_after(line.body, "local_rank: ");
    failure.who.pid = number_after(line.body, "(pid: ");
    failure.exit_code = code;
    failure.is_torchruns = true;
    if (Agent* agent = agent_of(line)) remember(agent->failed, failure.who.pid);
    if (first_failures_.size() < Account::most_processes)
      first_failures_.push_back(std::move(failure));
  }

  void read_summary(LogLine& line) {
    const std::string_view body = line.body;
    if (drafts_.size() > Account::most_processes) drafts_.clear();
    Incident& draft = drafts_[line.speaker.task];
    if (has(body, "Root Cause (first ")) {
      draft = {.is_root_cause = true};
    } else if (const auto time = dated_time(summary_field(body, "time"))) {
      draft.quote.time = time;
    } else if (const std::string_view host = summary_field(body, "host"); !host.empty()) {
      draft.who.host = leading_host(host);
    } else if (has(body, "rank      : ") && has(body, "(local_rank: ")) {
      draft.who.rank = rank_after(body, "rank      : ");
      draft.who.local_rank = rank_after(body, "(local_rank: ");
    } else if (const std::optional<int> code = signed_after(body, "exitcode  : ")) {
      add_entry(line, std::exchange(draft, {}), *code);
      return;
    } else {
      return lend_speaker(line);
    }
    in_traceback_.reset();
  }

  void add_entry(const LogLine& line, Incident entry, int code) {
    constexpr int64_t most_on_a_host = 1024;
    if (entry.who.local_rank == not_known ||
        entry.who.local_rank > std::min(entry.who.rank, most_on_a_host))
      return;
    account_.has_launcher = account_.has_launchers_end = true;
    const std::optional<int64_t> time = entry.quote.time;
    // A SIGTERM is the first failure only if someone else has sent it.
    entry.symptom = entry.is_root_cause ? Symptom::exit : symptom_of_exit(code);
    entry.who.task = line.speaker.task;
    entry.who.pid = number_after(line.body, "(pid: ");
    entry.who.file = line.speaker.file;
    entry.quote = line.quote();
    entry.quote.time = time;
    entry.exit_code = code;
    entry.is_torchruns = true;
    in_traceback_ = entry.who;
    traceback_start_ = line.moment;
    if (entries_.size() < Account::most_processes) entries_.try_emplace(entry.who.rank, entry);
  }

  // With `@record`, an entry goes on with the rank's traceback.
  void lend_speaker(LogLine& line) {
    if (!in_traceback_ || line.speaker.task != in_traceback_->task) return;
    const std::string_view words = trimmed(line.body);
    if (words.starts_with("====") || words.starts_with("----") ||
        (has(words, "traceback : ") && !has(words, "Traceback")))
      return in_traceback_.reset();
    line.speaker = *in_traceback_;
    line.marks_uncaught = true;
  }

  std::map<std::pair<int64_t, int64_t>, Agent> agents_;  // By task and pid.
  size_t pids_ = 0;
  std::vector<Incident> first_failures_;
  std::map<int64_t, Incident> drafts_;   // By task.
  std::map<int64_t, Incident> entries_;  // By rank.
  std::optional<Speaker> in_traceback_;
  int64_t traceback_start_ = 0;
};

}  // namespace

Reader torchrun_reader(Account& account) { return std::make_unique<TorchrunReader>(account); }

}  // namespace shardcheck::traces
