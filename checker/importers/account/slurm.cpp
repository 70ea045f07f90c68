// What srun and slurmstepd say when a task or a job ends.
#include "checker/importers/account/messages.hpp"

namespace shardcheck::traces {
namespace {

class SlurmReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override {
    return {" CANCELLED AT ", "oom_kill event",   "oom-kill event",
            "srun: error: ",  "STEPD TERMINATED", "Exceeded job memory limit"};
  }

  bool read(LogLine& line) override {
    const std::string_view body = line.body;

    if (has_any(body, {" CANCELLED AT ", "STEPD TERMINATED"})) {
      // The host that it names is the step's first, whichever has failed.
      account_.add(
          {.symptom = reason_in(body), .who = {.file = line.speaker.file}, .quote = line.quote()});
    } else if (has_any(body, {"oom_kill event", "oom-kill event", "Exceeded job memory limit"})) {
      Incident kill = line.incident(Symptom::host_memory);
      // The label is that of the first task on the host, whichever was killed.
      kill.who = {.host = std::string(leading_host(after(body, "slurmstepd-"))),
                  .file = line.speaker.file};
      account_.add(std::move(kill));
    } else if (has(body, "srun: error: Node failure on ")) {
      Incident failure = line.incident(Symptom::node_failure);
      const std::string_view hosts = after(body, "Node failure on ");
      failure.who.host = hosts.substr(0, std::min<size_t>(hosts.find(' '), 255));
      account_.add(std::move(failure));
    } else {
      read_tasks(line, after(body, "srun: error: "));
    }
    return false;
  }

 private:
  static Symptom reason_in(std::string_view body) {
    if (has(body, "DUE TO TIME LIMIT")) return Symptom::time_limit;
    if (has(body, "DUE TO PREEMPTION")) return Symptom::preemption;
    return has(body, "DUE TO NODE FAILURE") ? Symptom::node_failure : Symptom::cancellation;
  }

  // `node-b: tasks 8-11,13: Exited with exit code 1`
  void read_tasks(const LogLine& line, std::string_view rest) {
    const std::string_view host = rest.substr(0, rest.find(": task"));
    rest = after(after(rest, ": task"), " ");
    const std::string_view how = after(rest, ": ");
    if (how.empty()) return;
    int code = signed_after(how, "Exited with exit code ").value_or(code_of_signal(how));
    // A shell between srun and the program gives 128 plus the signal.
    if (code > 128 && code < 160) code = 128 - code;
    if (code == 0 && !how.starts_with("Out Of Memory")) return;
    Incident incident = line.incident(code == 0 ? Symptom::host_memory : symptom_of_exit(code));
    incident.exit_code = code;
    for (const int task : leading_ranks(rest)) {
      incident.who = {.task = task,
                      .host = std::string(leading_host(host) == host ? host : ""),
                      .file = line.speaker.file};
      account_.introduce(incident.who);
      account_.add(incident);
    }
  }
};

}  // namespace

Reader slurm_reader(Account& account) { return std::make_unique<SlurmReader>(account); }

}  // namespace shardcheck::traces
