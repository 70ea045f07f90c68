// Reads any bytes as a snapshot, holds a result against it, updates it, and reads that back.
#include "checker/plan/rank_classes.hpp"
#include "checker/plan/snapshot.hpp"
#include "core/base/files.hpp"
#include "tests/fuzz/support.hpp"

namespace {

using namespace shardcheck;

// The seeds have entries for it.
Result result_in(const fuzzing::Folder& folder) {
  RankClass ranks{.ranks = {0, 1}, .bytes_sent = 32, .peak_memory = 96};
  add_call(ranks, {.phase = "forward",
                   .op = "all_reduce(tp)",
                   .serves = "a",
                   .cause = "",
                   .bytes = 32,
                   .terms = {"float64, op=sum"}});
  Result result{folder.path() + "/spec.yaml"};
  result.plan.recorded_classes = {ranks};
  return result;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  static const fuzzing::Folder folder;
  const std::string path = folder.write("plans.snap", {bytes, size});
  std::optional<Snapshot> snapshot;
  try {
    snapshot.emplace(path);
  } catch (const InputError& error) {
    error.report();
    return 0;
  }
  Result result = result_in(folder);
  snapshot->check(result);
  fuzzing::check_result(result);

  result = result_in(folder);
  snapshot->update(result);
  snapshot->save();
  const std::string written = read_file(path, SIZE_MAX);
  const Snapshot again(path);
  again.check(result);
  ensure(result.verdict.status == Status::pass, "an entry holds once it is updated");
  again.save();
  ensure(read_file(path, SIZE_MAX) == written, "what was written is read back unchanged");
  return 0;
}
