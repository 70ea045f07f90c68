#pragma once

#include <boost/test/unit_test.hpp>
#include <string>
#include <vector>

#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

// Running the program on real ranks, and the checks that both backends must pass.
namespace shardcheck::testing {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

std::string build_path(const std::string& name);

/// A report's prose without its line breaks.
std::string unwrapped(std::string words);

/// What a job printed, and the first finding of its report.
struct JobOutcome : Outcome {
  std::string kind = {};
  std::vector<int> ranks = {};
  int line = 0;

  std::string words() const { return out + err; }
};

/// A backend and a scratch folder with `mlp.yaml`, a spec for four ranks, in it.
class Ranks {
 public:
  /// "host", or "cuda" over the double.
  explicit Ranks(std::string backend);

  /// The program, with `variables` set, under `launcher`. It fails the test if a process is left.
  JobOutcome run(const Words& arguments, const Words& variables = {},
                 const Words& launcher = {}) const;

  /// The variables that give a rank a fault, as in "kill@2".
  Words plant(const std::string& fault) const;

  /// Runs `mlp` for ever, sends the program `signal` once its ranks work, and waits for its end.
  /// `out` is the TCP addresses on which the job listened, as /proc/net/tcp writes them.
  JobOutcome interrupt(const std::string& signal) const;

  void check_passes(const Words& arguments) const;
  void check_kill_stop_and_corruption() const;
  void check_faults_of_a_long_run() const;
  void check_conform() const;
  void check_record() const;

  /// Under a launcher, each rank prints its exit status.
  void check_launcher(const Words& launcher) const;

  ScratchFolder folder;
  std::string mlp;

 private:
  std::string backend_;
};

}  // namespace shardcheck::testing
