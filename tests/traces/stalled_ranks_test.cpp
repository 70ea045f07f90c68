#include <boost/test/unit_test.hpp>

#include "tests/traces/output_lines.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

BOOST_AUTO_TEST_SUITE(stalled_ranks)

namespace {

struct Progress {
  int completed = 0;
  int enqueued = 0;
};

// A dump of only active entries: first those of the rank's pair, and then those of the world.
std::string active_dump(int rank, Progress world, Progress own = {},
                        const char* name = "all_reduce") {
  std::vector<std::string> entries;
  std::vector<std::string> statuses;
  for (const auto& [id, progress] : {std::pair(4, own), {0, world}}) {
    for (int sequence = progress.completed + 1; sequence <= progress.enqueued; ++sequence) {
      entries.push_back(text(
          R"({{"record_id": {}, "pg_id": {}, "process_group": ["{}", ""], "collective_seq_id": {}, )"
          R"("profiling_name": "nccl:{}", "state": "scheduled"}})",
          100 + entries.size(), id, id == 0 ? "0" : tp_of(rank), sequence, name));
    }
    statuses.push_back(
        text(R"("{}": {{"last_enqueued_collective": {}, "last_completed_collective": {}}})", id,
             progress.enqueued, progress.completed));
  }
  return text(
      R"({{"pg_config": {{"0": {{"ranks": "[0, 1, 2, 3]"}}, "{}": {{"ranks": "[{}, {}]"}}}}, )"
      R"("pg_status": {{{}}}, "entries": [{}]}})",
      tp_of(rank), rank & 2, rank | 1, join(statuses, ", "), join(entries, ", "));
}

template <class DumpOf>
Result trace_four(const DumpOf& dump_of, const std::string& log = {}) {
  std::map<std::string, std::string> files{{"job.log", log}};
  for (int rank = 0; rank < 4; ++rank) files[text("rank_{}", rank)] = dump_of(rank);
  return trace_files(files);
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_rank_that_lists_what_its_peers_have_finished_is_not_waiting) {
  for (const int enqueued : {18, 20, 22}) {
    const auto dump_of = [&](int rank) {
      return active_dump(rank, rank == 1 ? Progress{17, enqueued} : Progress{20, 22});
    };
    CHECK_VERDICT(trace_four(dump_of), "hang 1");
    const Result with_error =
        trace_four(dump_of, raises(1, "RuntimeError: CUDA error: uncorrectable ECC error") +
                                torchrun_end(1, 1));
    CHECK_VERDICT(with_error, "hang 1");
    BOOST_TEST((cause_in(with_error).remedy == Remedy::exclude_hosts));
  }
}

BOOST_AUTO_TEST_CASE(a_peer_with_no_entry_in_the_group_shows_it_by_its_status) {
  const auto job = [](int peers_last) {
    return trace_four([&](int rank) {
      if (rank == 3) return active_dump(rank, {20, 21}, {7, 9});
      if (rank == 2)
        return active_dump(rank, {20, peers_last == 9 ? 21 : 20}, {peers_last, peers_last});
      return active_dump(rank, {20, 21}, {9, 9});
    });
  };
  CHECK_VERDICT(job(9), "hang 3");
  CHECK_VERDICT(job(7), "hang 2");
}

BOOST_AUTO_TEST_CASE(an_older_dump_or_a_root_that_runs_ahead_is_no_stall) {
  CHECK_VERDICT(trace_four([](int rank) {
                  return active_dump(rank, {rank == 1 ? 17 : 20, 20});
                }),
                "inconclusive");
  const Result rooted = trace_four([](int rank) {
    return active_dump(rank, {rank == 0 ? 20 : 17, 22}, {}, "broadcast");
  });
  BOOST_TEST(verdict_of(rooted) != "hang 1 2 3");
  const Result broken_off = trace_four([](int rank) {
    return active_dump(rank, {rank == 0 ? 20 : 19, 22});
  });
  BOOST_TEST(verdict_of(broken_off) != "hang 1 2 3");
}

BOOST_AUTO_TEST_CASE(one_who_gave_every_dump_is_not_told_to_collect_them) {
  const Result result = trace_four([](int rank) { return active_dump(rank, {20, 20}); });
  CHECK_VERDICT(result, "inconclusive");
  BOOST_TEST(words_of(result).find("TORCH_FR_BUFFER_SIZE") == std::string::npos);
}

BOOST_AUTO_TEST_SUITE_END()
