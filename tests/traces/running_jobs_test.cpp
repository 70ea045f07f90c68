#include <boost/test/unit_test.hpp>

#include "tests/traces/output_lines.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

BOOST_AUTO_TEST_SUITE(running_jobs)

namespace {

std::string ras_text(const std::string& problems) {
  return "Job summary\n===========\n\n  Nodes  Processes         GPUs  Processes     GPUs\n"
         "(total)   per node  per process    (total)  (total)\n"
         "      2          4            1          8        8\n\nCommunicators... (0.00s)\n\n"
         "    0         1         2       3-4         8         8   RUNNING  MISMATCH\n"
         "    1         2         1         4         4         8   RUNNING  MISMATCH\n\n" +
         problems;
}

std::string process_of(int rank) {
  return text("GPU {} managed by process {} on node 10.0.0.{}\n", rank % 4, 100 + rank, rank / 4);
}

std::string one_behind(int count, const std::string& group = "0-0", int member = 6, int rank = 6) {
  return text(
      "#{0} (00000000000000{1}) MISMATCH\n  Communicator ranks have different AllReduce operation "
      "counts\n  3 ranks have launched up to operation {2}\n"
      "  Rank {3} has launched up to operation {4} -- {5}\n",
      group, group.substr(0, 1), count, member, count - 1, process_of(rank));
}

// Members are ranks with their counts of all_reduces and of broadcasts.
std::string ras_communicator(const std::vector<std::array<int, 3>>& members,
                             const std::string& missing = {}) {
  std::vector<std::string> ranks;
  for (const auto& [rank, reduces, broadcasts] : members) {
    ranks.push_back(text(R"({{"rank": {}, "host": "10.0.0.{}", "pid": {}, "cuda_dev": {},
        "collective_counts": {{"AllReduce": {}, "Broadcast": {}}}}})",
                         ranks.size(), rank / 2, 100 + rank, rank % 2, reduces, broadcasts));
  }
  return text(R"({{"hash": "0x{}{}", "size": {}, "ranks": [{}], "missing_ranks": [{}]}})",
              members.size(), members[0][0], members.size() + (missing.empty() ? 0 : 1),
              join(ranks, ",\n"), missing);
}

std::string ras_json(const std::vector<std::string>& communicators) {
  return text("{{\n  \"communicators_count\": {},\n  \"communicators\": [\n{}\n  ]\n}}\n",
              communicators.size(), join(communicators, ",\n"));
}

std::string stack(int pid, const std::string& frames) {
  return text(
      "Process {0}: python main.py\nPython v3.12.1 (/env/bin/python)\n\n"
      "Thread {0} (idle): \"MainThread\"\n{1}    <module> (main.py:30)\n"
      "Thread 9{0} (idle): \"Thread-1\"\n    wait (threading.py:331)\n    flush (log.py:2)\n",
      pid, frames);
}

const std::string in_all_reduce =
    "    all_reduce (torch/distributed/distributed_c10d.py:3252)\n    step (main.py:13)\n";
const std::string in_barrier =
    "    barrier (torch/distributed/distributed_c10d.py:4100)\n    save (main.py:20)\n";
const std::string in_synchronize =
    "    synchronize (torch/cuda/__init__.py:900)\n    step (main.py:15)\n";
const std::string in_loader =
    "    wait (threading.py:331)\n    _get_data (torch/utils/data/dataloader.py:1400)\n    load "
    "(main.py:4)\n";

Result trace_stacks(const std::vector<std::string>& frames) {
  std::map<std::string, std::string> files;
  for (const std::string& own : frames) {
    const int rank = int(files.size());
    files[text("stack{}.txt", rank)] = stack(100 + rank, own);
  }
  return trace_files(files);
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_rank_that_is_behind_is_blamed_only_once_the_job_is_seen_to_stand_still) {
  const std::string report = ras_text(one_behind(12));
  CHECK_VERDICT(trace_log(report), "inconclusive");
  CHECK_VERDICT(trace_log(report + ras_text(one_behind(13))), "inconclusive");
  CHECK_VERDICT(trace_log(report + ras_text("")), "inconclusive");
  CHECK_VERDICT(trace_log(report + report), "hang 6");
  CHECK_VERDICT(trace_files({{"first.txt", report}, {"second.txt", report}}), "hang 6");
  CHECK_VERDICT(trace_log(report + world_timeout(0)), "hang 6");
  BOOST_TEST(hosts_in(trace_log(report + report)) == "10.0.0.1");
}

BOOST_AUTO_TEST_CASE(a_member_of_a_smaller_communicator_is_no_global_rank) {
  const std::string report = ras_text(one_behind(12, "1-0", 2, 6));
  const Result result = trace_log(report + report);
  CHECK_VERDICT(result, "hang");
  CHECK_CONTAINS(words_of(result), "process 106 on 10.0.0.1");
}

BOOST_AUTO_TEST_CASE(a_process_that_ras_cannot_reach_has_hung_or_died) {
  const std::string process = "  Process 105 on node 10.0.0.1 managing GPU 1\n\n";
  const std::string communicator =
      "#0-0 (00000000000000ab) INCOMPLETE\n  Missing communicator data from 1 rank\n";
  for (const std::string& rank :
       {std::string("  The missing rank: 5\n"), "  Rank 5 -- " + process_of(5)}) {
    const std::string rest = text("{}{}{}", process, communicator, rank);
    CHECK_VERDICT(
        trace_log(ras_text("INCOMPLETE\n  Missing communicator data from 1 job process\n" + rest)),
        "hang 5");
    CHECK_VERDICT(
        trace_log(ras_text(
            "DEAD\n  1 job process is considered dead (unreachable via the RAS network)\n" + rest)),
        "crash 5");
  }
  const auto job = [](const std::string& status) {
    return trace_log(ras_json({ras_communicator(
        {{0, 5, 1}, {1, 5, 1}},
        R"({"rank": 2, "host": "10.0.0.1", "pid": 102, "status": {)" + status + "}}")}));
  };
  CHECK_VERDICT(job(R"("unresponsive": true, "considered_dead": false)"), "hang 2");
  CHECK_VERDICT(job(R"("unresponsive": true, "considered_dead": true)"), "crash 2");
  CHECK_VERDICT(job(R"("unresponsive": false, "considered_dead": false)"), "inconclusive");
}

BOOST_AUTO_TEST_CASE(json_reports_are_followed_across_communicators) {
  // Ranks 0 and 1 wait for 2 and 3 in the world, and rank 2 waits for rank 3 in their pair.
  const std::string chain =
      ras_json({ras_communicator({{0, 6, 1}, {1, 6, 1}, {2, 5, 1}, {3, 5, 1}}),
                ras_communicator({{2, 9, 0}, {3, 8, 0}})});
  CHECK_VERDICT(trace_log(chain + chain), "hang 3");
  CHECK_VERDICT(trace_log(replaced(chain, '\n', " ") + "\n" + chain), "hang 3");
  const std::string other = ras_json({ras_communicator({{0, 6, 1}, {1, 5, 2}, {2, 6, 1}})});
  CHECK_VERDICT(trace_log(other + other), "mismatch 1");
  const Result cut = trace_log(healthy_calls() + chain.substr(0, 200));
  CHECK_VERDICT(cut, "inconclusive");
  CHECK_CONTAINS(words_of(cut), "job.log:15 is cut short");
}

BOOST_AUTO_TEST_CASE(the_few_stacks_that_wait_for_no_rank_are_blamed) {
  const Result result = trace_stacks({in_all_reduce, in_loader, in_synchronize, in_all_reduce});
  CHECK_VERDICT(result, "hang 1");
  BOOST_TEST(cause_in(result).location.line() == 4);
  CHECK_VERDICT(trace_stacks({in_barrier, in_all_reduce, in_all_reduce}), "hang 0");
  CHECK_VERDICT(trace_stacks({in_all_reduce, in_all_reduce}), "inconclusive");
  CHECK_VERDICT(trace_stacks({in_loader, in_loader, in_all_reduce}), "inconclusive");
}

BOOST_AUTO_TEST_CASE(stacks_in_one_file_have_ranks_only_by_their_pids) {
  const std::string stacks =
      stack(50, "    _invoke_run (torch/distributed/elastic/agent/server/api.py:870)\n") +
      stack(100, in_all_reduce) + stack(101, in_all_reduce) + stack(102, in_loader) +
      stack(300,
            "    get (multiprocessing/queues.py:113)\n    _worker_loop "
            "(torch/utils/data/_utils/worker.py:275)\n");
  CHECK_VERDICT(trace_log(stacks), "hang");
  CHECK_CONTAINS(words_of(trace_log(stacks)), "process 102 is in no collective");
  CHECK_VERDICT(trace_log(healthy_calls() + stacks), "hang 2");
}

BOOST_AUTO_TEST_SUITE_END()
