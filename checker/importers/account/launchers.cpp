// How mpirun, DeepSpeed's launcher, torch.multiprocessing and the shell report a process's end.
#include "checker/importers/account/messages.hpp"

namespace shardcheck::traces {
namespace {

class LaunchersReader final : public FormatReader {
 public:
  using FormatReader::FormatReader;

  std::vector<std::string_view> marks() const override {
    return {"noticed that process rank ",
            "exited with non-zero status",
            "exits with return code = ",
            " terminated with ",
            "Killed",
            "Segmentation fault",
            "Bus error",
            "(core dumped)"};
  }

  bool read(LogLine& line) override {
    const std::string_view body = line.body;
    Speaker who = line.speaker;
    int code = 0;
    if (has(body, "noticed that process rank ")) {
      who.task = rank_after(body, "process rank ");
      who.host = leading_host(after(body, " on node "));
      code = -signed_after(body, "exited on signal ").value_or(0);
    } else if (has(body, "processes exited with non-zero status")) {
      account_.add(line.incident(Symptom::job_failed));
    } else if (has(body, "exits with return code = ")) {
      account_.has_launcher = true;
      code = signed_after(body, "return code = ").value_or(0);
    } else if (const int64_t index = spawned_index(body); index != not_known) {
      account_.has_launcher = true;
      who.local_rank = index;
      code = has(body, "with signal ") ? code_of_signal(after(body, "with signal "))
                                       : signed_after(body, "exit code ").value_or(1);
    } else {
      code = read_shell(trimmed(body), who);
    }
    if (code == 0) return false;
    Incident incident = line.incident(symptom_of_exit(code));
    incident.who = std::move(who);
    incident.exit_code = code;
    account_.add(std::move(incident));
    return false;
  }

 private:
  // `process 2 terminated with signal SIGKILL`, `-- Process 2 terminated with the following error`
  static int64_t spawned_index(std::string_view body) {
    std::string_view rest = after(body, "rocess ");
    const int64_t index = take_rank(rest);
    const bool is_spawns = skip(rest, " terminated with ") &&
                           (rest.starts_with("signal SIG") || rest.starts_with("exit code ") ||
                            rest.starts_with("the following error"));
    return is_spawns ? index : not_known;
  }

  // `run.sh: line 5:  4102 Killed    python train.py`, or the signal's description alone.
  static int read_shell(std::string_view words, Speaker& who) {
    if (words == "Killed" || words == "Segmentation fault" || words == "Bus error" ||
        (words.ends_with("(core dumped)") && code_of_signal(words) != 0))
      return code_of_signal(words);
    std::string_view rest = after(words, ": line ");
    if (take_number(rest) == not_known || !skip(rest, ": ")) return 0;
    rest = trimmed(rest);
    who.pid = take_number(rest);
    return who.pid == not_known ? 0 : code_of_signal(trimmed(rest));
  }
};

}  // namespace

Reader launchers_reader(Account& account) { return std::make_unique<LaunchersReader>(account); }

}  // namespace shardcheck::traces
