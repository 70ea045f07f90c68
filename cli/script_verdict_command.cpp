#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>

#include "checker/commands/verify_script.hpp"
#include "checker/scripts/sweep.hpp"
#include "cli/command.hpp"
#include "cli/flags.hpp"

namespace shardcheck {
namespace {

// An ifstream would not do for a pipe: libc++'s waits until its whole buffer is full.
class PipeLines {
 public:
  explicit PipeLines(const std::string& path) : file_(std::fopen(path.c_str(), "r"), std::fclose) {}

  bool read(std::string& line) {
    line.clear();
    for (int byte = 0; file_ && (byte = std::fgetc(file_.get())) != EOF; line += char(byte)) {
      if (byte == '\n') return true;
    }
    return false;
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// The program's half of `shardcheck verify`. It asks the Python package for each run through one
// pipe, and is told the folder of its record through another. The two ship together, so this is
// left out of the help, and is no part of what a release promises.
class ScriptVerdictCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& reports) override {
    CLI::App& command = add_checking_command(
        app, "script-verdict", "Judge a script that the Python package runs on request", reports);
    command.group("");
    command.add_option("--label", options_.label, "What the report calls it")->required();
    command.add_option("--requests", requests_, "Where to ask for a run")->required();
    command.add_option("--answers", answers_, "Where its folder is told")->required();
    command.add_option("--input", inputs_, "A file that no report may replace");
    command.add_option("--allow", options_.allowed, "A cause whose findings are only warnings");
    command.add_flag("--strict", options_.is_strict, "Take warnings for findings");
    command.add_flag("--has-kept", options_.has_kept, "Hold it against a kept run too");
    return command;
  }

  void run(Reporter& reporter) override {
    std::ofstream requests(requests_);
    PipeLines answers(answers_);
    reporter.begin(inputs_);
    // The first answer, which is not asked for, has the settings of each combination.
    std::string combinations;
    if (!answers.read(combinations)) throw Unavailable("the check was interrupted");
    nlohmann::json::parse(combinations).at("combinations").get_to(options_.combinations);
    std::vector<Result> results = verify_script(options_, [&](const scripts::RunRequest& request) {
      requests << nlohmann::json{{"kind", request.kind},
                                 {"combination", request.combination},
                                 {"is_of_kept", request.is_of_kept},
                                 {"steps", request.steps},
                                 {"is_alone", request.is_alone},
                                 {"loss_scale", request.loss_scale},
                                 {"direction", request.direction}}
               << '\n'
               << std::flush;
      for (std::string line; answers.read(line);) {
        const nlohmann::json answer = nlohmann::json::parse(line);
        if (answer.contains("folder")) return answer["folder"].get<std::string>();
        if (answer.contains("unavailable"))
          throw Unavailable(answer["unavailable"].get<std::string>());
        if (answer.contains("error")) throw InputError(answer["error"].get<std::string>());
        reporter.set_progress(answer.at("progress"), answer.at("label"));
      }
      throw Unavailable("the check was interrupted");
    });
    report(std::move(results), reporter);
  }

 private:
  static void report(std::vector<Result> results, Reporter& reporter) {
    std::string summary;
    if (results.size() > 1) {
      summary = "\n" + scripts::sweep_table(results) + "\n";
      for (const std::string& note : scripts::note_fewest_options(results)) summary += note + "\n";
    }
    for (Result& result : results) reporter.add(std::move(result));
    if (!summary.empty()) reporter.summarise(summary);
  }

  ScriptOptions options_;
  std::string requests_;
  std::string answers_;
  std::vector<std::string> inputs_;
};

}  // namespace

std::unique_ptr<Command> script_verdict_command() {
  return std::make_unique<ScriptVerdictCommand>();
}

}  // namespace shardcheck
