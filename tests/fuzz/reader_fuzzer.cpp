// Gives every line of any bytes to one of the readers of a job's output, which
// SHARDCHECK_FUZZ_READER names, and diagnoses what it has made of them. The line `=====` parts one
// file from the next.
#include <cstdint>

#include "checker/commands/trace.hpp"
#include "checker/importers/account/reader.hpp"
#include "checker/importers/text/lines.hpp"
#include "tests/fuzz/support.hpp"

namespace {

using namespace shardcheck;
using namespace shardcheck::traces;

const Format& chosen_format() {
  const char* name = std::getenv("SHARDCHECK_FUZZ_READER");
  const auto format = std::ranges::find(formats, std::string_view(name ? name : ""), &Format::name);
  ensure(format != formats.end(), "SHARDCHECK_FUZZ_READER names a reader");
  return *format;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Sources sources;
  Account& account = sources.log.account;
  const Reader reader = chosen_format().reader(account);
  int64_t moment = 0;
  const auto read = [&](const TextLine& row) {
    LogLine line{prefixes_of(row.words), row.number, ++moment};
    line.speaker.file = int(account.files.size() - 1);
    reader->read(line);
  };
  for (const std::string_view file :
       fuzzing::files_in({reinterpret_cast<const char*>(data), size})) {
    sources.log.files.push_back(text("file_{}", account.files.size()));
    account.files.push_back({sources.log.files.back()});
    LineSplitter splitter;
    splitter.split(file, read);
    splitter.finish(read);
    reader->end_file();
    account.files.back().last_moment = moment;
  }
  add_ras_incidents(account);
  const bool has_died = std::ranges::any_of(account.incidents(), &Incident::is_sure);
  Result result;
  diagnose_job(std::move(sources), nullptr, result);
  fuzzing::check_result(result);
  ensure(!has_died || result.verdict.status != Status::pass, "a job that has died does not pass");
  return 0;
}
