#include <boost/test/unit_test.hpp>

#include "checker/commands/trace.hpp"
#include "checker/importers/logs/log_reader.hpp"
#include "core/base/files.hpp"
#include "tests/support/program.hpp"
#include "tests/traces/output_lines.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

BOOST_AUTO_TEST_SUITE(reading_logs)

namespace {

std::string wrapped(const std::string& log, size_t width, bool pads) {
  std::string rows;
  for (const std::string& line : split(log, '\n')) {
    for (size_t at = 0; at < line.size(); at += width) {
      std::string row = line.substr(at, width);
      row.resize(pads ? width : row.find_last_not_of(' ') + 1, ' ');
      rows += row + "\n";
    }
  }
  return rows;
}

Result trace_holding(size_t most_calls, const std::string& log) {
  traces::LogReader reader(most_calls);
  reader.begin_file("job.log", log);
  reader.end_file();
  traces::Sources sources;
  sources.log = std::move(reader).finish();
  size_t held = 0;
  for (const traces::Handle& handle : sources.log.handles) held += handle.calls.size();
  BOOST_TEST(held <= most_calls);
  Result result;
  traces::diagnose_job(std::move(sources), nullptr, result);
  return result;
}

// Runs `script` in the folder, with the program as $0.
Outcome run_in(const ScratchFolder& folder, const std::string& script) {
  return run_command({"sh", "-c", R"(cd "$1" && )" + script, program_path(), folder.path("")});
}

}  // namespace

BOOST_AUTO_TEST_CASE(lines_that_a_terminal_has_wrapped_are_joined) {
  const std::string odd_count = on_ranks(4, [](int rank) {
    return timeout(rank, 9, "ALLREDUCE", rank == 2 ? 1234 : 1235) +
           in_group(rank, 9, text("ID 0 PG GUID 0(default_pg) Rank {}", rank));
  });
  for (size_t width = 60; width < 220; width += 7) {
    for (const bool pads : {false, true}) {
      BOOST_TEST_CONTEXT("width " << width << ", pads " << pads) {
        CHECK_VERDICT(trace_log(wrapped(odd_count, width, pads)), "mismatch 2");
        CHECK_VERDICT(trace_log(wrapped(healthy_calls(), width, pads)), "pass");
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(long_lines_of_one_length_are_not_taken_for_wrapped) {
  const std::string line = "step 10: the loss is 2.5, and all is as well as it can be\n";
  CHECK_VERDICT(trace_log(line + "Killed\n" + line + "done\n"), "crash");
}

BOOST_AUTO_TEST_CASE(a_traceback_is_read_under_any_prefix_and_line_end) {
  for (const char* prefix : {"[default1]:", "[1,5]<stderr>:", " 5: ", "out.log:12:", "[rank1]:",
                             "\x1b[36m(Worker pid=615, ip=10.0.0.1)\x1b[0m ", "node1: ",
                             "2025-01-01T10:11:12.5Z ", " 10%|#  | 1/10 [00:01<00:09]"}) {
    for (const char* line_end : {"\n", "\r\n", "\r"}) {
      const Result result =
          trace_log("\xef\xbb\xbf" +
                    replaced(traceback(text("{}[rank5]: ", prefix), "a.Bad: x"), '\n', line_end));
      CHECK_VERDICT(result, "crash 5");
      CHECK_CONTAINS(words_of(result), "job.log:6: a.Bad: x");
      CHECK_CONTAINS(words_of(result), "main.py:9");
    }
  }
}

BOOST_AUTO_TEST_CASE(ranks_that_write_into_one_line_keep_their_own_errors) {
  CHECK_VERDICT(
      trace_log(text("[rank0]: {}[rank2]: ValueError: bad[rank1]: {}\n", peer_closed, peer_closed)),
      "crash 2");
}

BOOST_AUTO_TEST_CASE(calls_that_are_no_longer_held_are_still_compared) {
  // Rank 0 prints in bursts, so the ranks are never equally far.
  const auto job = [](int odd_step, int last_of_rank_3, int odd_send = -1, bool has_init = true) {
    std::string log = has_init ? on_ranks(4, [](int rank) { return init(rank); }) : "";
    const auto step = [&](int rank, int i) {
      if (rank == 3 && i >= last_of_rank_3) return std::string();
      const int count = 10 + i % 7 + (rank == 2 && i == odd_step ? 1 : 0);
      const Logged transfer{.op_count = 2 * i + 1,
                            .name = rank % 2 == 0 ? "Send" : "Recv",
                            .count = rank == 0 && i == odd_send ? 1 : 5 + i,
                            .root = rank ^ 1};
      return call(rank, {2 * i, "AllReduce", count}) + call(rank, transfer);
    };
    for (int i = 0; i < 100; ++i) {
      for (int rank = 1; rank < 4; ++rank) log += step(rank, i);
      for (int earlier = i - 9; i % 10 == 9 && earlier <= i; ++earlier) log += step(0, earlier);
    }
    return trace_holding(64, log);
  };
  CHECK_VERDICT(job(-1, 100), "pass");
  for (const int odd_step : {0, 41, 99}) CHECK_VERDICT(job(odd_step, 100), "mismatch 2");
  CHECK_VERDICT(job(-1, 100, 3), "mismatch");
  for (const int last : {30, 99}) CHECK_VERDICT(job(-1, last), "hang 3");
  CHECK_VERDICT(job(41, 100, -1, false), "inconclusive");
}

BOOST_AUTO_TEST_CASE(gzip_and_standard_input_are_read) {
  const ScratchFolder folder;
  folder.write("dead.log", raises(5, out_of_memory) + torchrun_end(5, 1));
  for (const char* script : {R"("$0" trace - < dead.log)", R"(gzip < dead.log | "$0" trace -)",
                             R"(gzip -k dead.log && "$0" trace dead.log.gz)"}) {
    const Outcome outcome = run_in(folder, script + std::string(" --json -"));
    BOOST_TEST(outcome.status == 1);
    CHECK_CONTAINS(outcome.out, R"("action":"change-code")");
    CHECK_CONTAINS(outcome.out, R"("hosts":["node1"])");
  }
  for (const int rank : {0, 1})
    folder.write(text("rank_{}", rank), dump_json(rank, {{"0", 1}}, pair));
  BOOST_TEST(run_in(folder, R"(gzip rank_1 && "$0" trace rank_0 rank_1.gz)").status == 0);
  BOOST_TEST(run_in(folder, R"("$0" trace - < rank_0)").status == 2);

  folder.write("job.log.1", healthy_calls());
  folder.write("job.log", on_ranks(4, [](int rank) { return call(rank, {1}); }));
  BOOST_TEST(run_in(folder, R"(gzip job.log.1 && "$0" trace job.log job.log.1.gz)").status == 0);
  const Outcome cut = run_in(folder, R"(head -c -4 job.log.1.gz | "$0" trace -)");
  BOOST_TEST(cut.status == 3);
  CHECK_CONTAINS(cut.out, "standard input is not read to its end");
}

BOOST_AUTO_TEST_CASE(a_file_that_shows_no_rank_is_not_headed_by_a_count_of_them) {
  const std::string words = words_of(trace_log("loss 2.5\n"));
  BOOST_TEST(words.substr(0, words.find('\n')).find("rank") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(every_reader_has_a_seed_for_its_fuzzer_that_shows_a_failure) {
  for (const traces::Format& format : traces::formats) {
    BOOST_TEST_INFO(format.name);
    const std::string seed = source_path(text("tests/fuzz/seeds/reader/{}", format.name));
    BOOST_TEST((trace_log(read_file(seed, 4096)).verdict.status == Status::fail));
  }
}

BOOST_AUTO_TEST_SUITE_END()
