// Reads any bytes as a record, traces it, and compares it with itself and with a second one.
//
// Each file of the input that has a header's "format" on its first line is the next rank's events.
// Any other is the last rank's .safetensors, with its JSON as one line in place of its length,
// which few mutations would keep right. The file `against` begins the second record.
#include <array>

#include "checker/commands/compare.hpp"
#include "checker/commands/trace_paths.hpp"
#include "checker/plan/snapshot.hpp"
#include "core/comm/record/record.hpp"
#include "tests/fuzz/support.hpp"

namespace {

using namespace shardcheck;

// Only a spec is ever run, so this target need not be linked with the simulator.
class NoSimulator final : public Simulator {
 public:
  std::string_view name() const override { return "none"; }
  Device& device() override { throw std::logic_error("records need no device"); }
  std::unique_ptr<Run> start_on(const MeshProgram& /*program*/, Device& /*device*/) override {
    throw std::logic_error("records are not run");
  }
};

std::string as_safetensors(std::string_view file) {
  const std::string_view header = file.substr(0, file.find('\n'));
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length)
      .append(header)
      .append(file.substr(std::min(file.size(), header.size() + 1)));
}

// Gives whether there is a second record.
bool write_records(std::string_view bytes, const std::array<fuzzing::Folder, 2>& folders) {
  for (const fuzzing::Folder& folder : folders) folder.clear();
  bool is_second = false;
  int rank = -1;
  for (const std::string_view file : fuzzing::files_in(bytes)) {
    const fuzzing::Folder& folder = is_second ? folders[1] : folders[0];
    if (file == "against" && !is_second) {
      is_second = true;
      rank = -1;
    } else if (rank < 0 || file.substr(0, file.find('\n')).find("\"format\"") != file.npos) {
      folder.write(text("rank-{}.jsonl", ++rank),
                   std::string(file) + (file.ends_with('}') ? "\n" : ""));
    } else {
      folder.write(text("rank-{}.safetensors", rank), as_safetensors(file));
    }
  }
  return is_second;
}

// The names in a record are the user's, and a snapshot must read back whatever they are.
void check_snapshot_holds(Result traced, const fuzzing::Folder& folder) {
  if (traced.verdict.status != Status::pass) return;
  const std::string path = folder.write("calls.snap", "");
  Snapshot written(path);
  written.update(traced);
  written.save();
  Snapshot(path).check(traced);
  ensure(traced.verdict.findings.empty(), "a job meets the snapshot that was just made of it");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  static const std::array<fuzzing::Folder, 2> folders;
  const bool has_second = write_records({bytes, size}, folders);
  const std::string& first = folders[0].path();
  try {
    read_record(first);
  } catch (const InputError& error) {
    error.report();
    return 0;
  } catch (const Unavailable&) {
    return 0;
  }
  const Result traced = trace_paths({first});
  fuzzing::check_result(traced);
  NoSimulator simulator;
  fuzzing::check_result(compare_paths(first, has_second ? folders[1].path() : first, {simulator}));
  check_snapshot_holds(traced, folders[0]);
  return 0;
}
