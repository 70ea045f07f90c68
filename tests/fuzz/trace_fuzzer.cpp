// Reads any bytes as pickled dumps, as JSON dumps and as a log, and diagnoses what they hold. The
// line `=====` parts one rank's file from the next.
#include <cstdint>
#include <string_view>

#include "checker/commands/trace.hpp"
#include "checker/importers/logs/log_reader.hpp"
#include "checker/report/report.hpp"
#include "tests/fuzz/support.hpp"

namespace {

using namespace shardcheck;

traces::Sources sources_in(std::string_view bytes) {
  traces::Sources sources;
  traces::LogReader reader(/*most_calls=*/8);
  const std::vector<std::string_view> files = fuzzing::files_in(bytes);
  for (int rank = 0; rank < std::ssize(files); ++rank) {
    const std::string_view file = files[rank];
    if (!file.starts_with('\x80') && !file.starts_with('{')) {
      reader.begin_file(text("rank{}", rank), file);
      reader.end_file();
    } else if (std::optional<traces::Dump> dump = traces::read_dump(
                   file.starts_with('{') ? traces::parse_json(file) : traces::parse_pickle(file))) {
      dump->rank = rank;
      sources.dumps.push_back(std::move(*dump));
    }
  }
  sources.log = std::move(reader).finish();
  return sources;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Result result;
  try {
    traces::diagnose_job(sources_in({reinterpret_cast<const char*>(data), size}), nullptr, result);
  } catch (const InputError&) {
    return 0;
  }
  ensure(!verdict_text(result).empty(), "a verdict has words");
  ensure((result.verdict.status == Status::fail) != result.verdict.findings.empty(),
         "a failure has a finding");
  return 0;
}
