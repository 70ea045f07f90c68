// Reads any bytes as pickled dumps, as JSON dumps and as a log, and diagnoses what they hold. The
// line `=====` parts one rank's file from the next.
#include <cstdint>
#include <string_view>

#include "checker/commands/trace.hpp"
#include "checker/report/report.hpp"

namespace {

using namespace shardcheck;

traces::Sources sources_in(std::string_view bytes) {
  constexpr std::string_view divider = "\n=====\n";
  traces::Sources sources;
  traces::LogReader reader;
  for (int rank = 0; !bytes.empty(); ++rank) {
    const std::string_view file = bytes.substr(0, bytes.find(divider));
    bytes.remove_prefix(std::min(bytes.size(), file.size() + divider.size()));
    if (!file.starts_with('\x80') && !file.starts_with('{')) {
      reader.begin_file("");
      for (const std::string& line : split(file, '\n')) reader.read_line(line);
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
