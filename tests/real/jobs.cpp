#include "tests/real/jobs.hpp"

#include <chrono>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/base/files.hpp"

namespace shardcheck::testing {
namespace {

namespace fs = std::filesystem;

// The inner dim of 7 is cut unevenly. Line 8 has the first call.
constexpr const char* mlp_spec = R"yaml(
mesh: [dp: 2, tp: 2]
inputs: {x: "normal([8, 4])"}
params: {w1: "normal([4, 7])", w2: "normal([7, 4])"}
model:
  - h: gelu(x @ w1)
  - partial: h @ w2
  - y: tanh(partial)
  - loss: mean(y * y)
place: {x: {dp: shard(0)}, w1: {tp: shard(1)}, w2: {tp: shard(0)}}
train: {optimizer: adam(lr=0.01), steps: 2}
)yaml";

// Every process of a test's job inherits its scratch folder's name.
bool has_process_with(const std::string& mark) {
  for (const fs::directory_entry& process : fs::directory_iterator("/proc")) {
    std::ifstream file(process.path() / "environ");
    for (std::string variable; std::getline(file, variable, '\0');) {
      if (variable == mark) return true;
    }
  }
  return false;
}

// A process that has been killed takes a moment to go.
bool leaves_a_process(const std::string& mark) {
  for (int tries = 0; tries < 100; ++tries) {
    if (!has_process_with(mark)) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return true;
}

size_t occurrences(const std::string& whole, const std::string& part) {
  size_t count = 0;
  for (size_t at = 0; (at = whole.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string build_path(const std::string& name) { return fs::path(SHARDCHECK_BUILD_DIR) / name; }

std::string unwrapped(std::string words) {
  for (size_t at = 0; (at = words.find("\n  ", at)) != std::string::npos;)
    words.replace(at, 3, " ");
  return words;
}

Ranks::Ranks(std::string backend)
    : mlp(folder.write("mlp.yaml", mlp_spec)), backend_(std::move(backend)) {}

JobOutcome Ranks::run(const Words& arguments, const Words& variables, const Words& launcher) const {
  const std::string mark = "TMPDIR=" + folder.path("");
  const std::string report = folder.path("report.json");
  fs::remove(report);
  const std::string program =
      build_path(backend_ == "cuda" ? "tests/shardcheck_double" : "shardcheck");
  JobOutcome outcome{run_command(Words{"env", mark} + variables + launcher + Words{program} +
                                 arguments + Words{"--backend", backend_, "--json", report})};
  BOOST_TEST(!leaves_a_process(mark), "a process is left after: " + outcome.words());
  outcome.out = unwrapped(outcome.out);
  if (!fs::exists(report)) return outcome;
  const nlohmann::json findings =
      nlohmann::json::parse(read_file(report, SIZE_MAX))["results"][0]["findings"];
  if (findings.empty()) return outcome;
  outcome.kind = findings[0]["kind"];
  if (!findings[0]["ranks"].is_null()) findings[0]["ranks"].get_to(outcome.ranks);
  if (!findings[0]["line"].is_null()) outcome.line = findings[0]["line"];
  return outcome;
}

Words Ranks::plant(const std::string& fault) const {
  Words variables{"SHARDCHECK_PLANT=" + fault};
  if (backend_ == "cuda") return variables;
  return variables + Words{"LD_PRELOAD=" + build_path("tests/libmpi_faults.so")};
}

JobOutcome Ranks::interrupt(const std::string& signal) const {
  const std::string endless = folder.write(
      "endless.yaml", "include: [mlp.yaml]\ntrain: {optimizer: sgd(lr=0), steps: 100000}\n");
  // The first spec's verdict shows that the ranks are up.
  const std::string script = R"sh(
    verdicts=$TMPDIR/verdicts-$0
    "$@" > "$verdicts" &
    until grep -qs PASS "$verdicts" || ! kill -0 $!; do sleep 0.1; done
    for process in $(grep -lsxzF "TMPDIR=$TMPDIR" /proc/[0-9]*/environ); do
      for inode in $(readlink "${process%environ}"fd/* | sed -n 's/^socket:.\(.*\).$/\1/p'); do
        cat /proc/net/tcp* | awk "\$4 == \"0A\" && \$10 == $inode { print \$2 }"
      done
    done
    kill -"$0" $!
    wait $!)sh";
  return run({"run", mlp, endless}, {}, {"sh", "-c", script, signal});
}

void Ranks::check_passes(const Words& arguments) const {
  const JobOutcome outcome = run(Words{"run"} + arguments);
  Words lines = split(outcome.words(), '\n');
  std::erase_if(lines, [](const std::string& line) { return line.starts_with("PASS"); });
  BOOST_TEST(outcome.status == 0, join(lines, "\n"));
  CHECK_CONTAINS(outcome.out, "note: ran as");
}

void Ranks::check_kill_stop_and_corruption() const {
  for (const auto& [fault, rank, says] : {std::tuple("kill", 2, "rank 2 died"),
                                          {"kill", 0, "rank 0 died"},
                                          {"stop", 1, "rank 1 stopped"},
                                          {"error", 3, "rank 3 failed"}}) {
    const JobOutcome outcome =
        run({"run", mlp, "--timeout", "3"}, plant(text("{}@{}", fault, rank)));
    BOOST_TEST(outcome.status == 1, outcome.words());
    BOOST_TEST(outcome.kind == "hang");
    BOOST_TEST(outcome.ranks == std::vector{rank}, outcome.words());
    CHECK_CONTAINS(outcome.out, says);
    CHECK_CONTAINS(outcome.out, text("Rank {} was in all_reduce of 16 float64", rank));
    BOOST_TEST(outcome.line == 8);
  }
  const JobOutcome corrupt = run({"run", mlp}, plant("corrupt_received@3"));
  BOOST_TEST(corrupt.kind == "replica", corrupt.words());
  BOOST_TEST(corrupt.ranks == std::vector{3});
  CHECK_CONTAINS(corrupt.out, "The plan passes on the simulator");
}

// The simulator would take minutes over these steps, so a verdict shows that it was not asked to.
void Ranks::check_faults_of_a_long_run() const {
  const Words endless{
      "run", mlp, "--set", "train.steps=1000000", "--set", "train.optimizer=sgd(lr=0)"};
  for (const auto& [fault, says] : {std::pair("kill@2", "rank 2 died"),
                                    {"error@2", "rank 2 failed"},
                                    {"corrupt_received@2", "The plan passes on the simulator"}}) {
    const JobOutcome outcome = run(endless, plant(fault), {"timeout", "60"});
    BOOST_TEST(outcome.status == 1, outcome.words());
    CHECK_CONTAINS(outcome.out, says);
  }
}

void Ranks::check_conform() const {
  const JobOutcome right = run({"conform", "--ranks", "3", "--bytes", "64KiB"});
  BOOST_TEST(right.status == 0, right.words());
  CHECK_CONTAINS(right.out, "busbw");
  const JobOutcome wrong = run({"conform", "--ranks", "4", "--bytes", "1KiB"},
                               plant(backend_ == "cuda" ? "corrupt_sent@2" : "corrupt_received@2"));
  BOOST_TEST(wrong.status == 1, wrong.words());
  BOOST_TEST(wrong.ranks == std::vector{2}, wrong.words());
}

void Ranks::check_record() const {
  const std::string real = folder.path("real");
  const std::string simulated = folder.path("simulated");
  const Words sets{"--set", "runtime.streams=2", "--set", "dtype=float32"};
  check_passes(Words{mlp, "--record", real} + sets);
  BOOST_TEST(run_program(Words{"run", mlp, "--record", simulated} + sets).status == 0);
  CHECK_CONTAINS(read_file(real + "/rank-3.jsonl", SIZE_MAX), R"("event":"wait")");
  for (const Words& words :
       {Words{"compare", mlp, real} + sets, Words{"compare", simulated, real}}) {
    const Outcome outcome = run_program(words);
    BOOST_TEST(outcome.status == 0, outcome.out + outcome.err);
    CHECK_CONTAINS(outcome.out, "and 24 calls");
  }
  BOOST_TEST(run({"run", mlp, "--record", real}, plant("kill@1")).status == 1);
  BOOST_TEST(run_program({"compare", mlp, real}).status == 3);
}

void Ranks::check_launcher(const Words& launcher) const {
  // The wrapper ends well, so that the launcher does not end the other ranks first.
  const Words printing = launcher + Words{"sh", "-c", R"("$@"; echo "status $?" >&2)", "sh"};
  const JobOutcome passing = run({"run", mlp}, {}, launcher);
  BOOST_TEST(passing.status == 0, passing.words());
  BOOST_TEST(occurrences(passing.words(), "PASS") == 1U);
  const JobOutcome failing = run({"run", mlp, "--set", "expect.values.loss=77"}, {}, printing);
  BOOST_TEST(occurrences(failing.words(), "FAIL") == 1U);
  BOOST_TEST(occurrences(failing.err, "status 1") == 4U, failing.words());
  const JobOutcome killed = run({"run", mlp}, plant("kill@2"), launcher);
  BOOST_TEST(killed.status != 0);
  BOOST_TEST(killed.ranks == std::vector{2}, killed.words());
}

}  // namespace shardcheck::testing
