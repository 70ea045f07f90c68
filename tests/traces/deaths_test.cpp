#include <boost/test/unit_test.hpp>

#include "tests/traces/output_lines.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

BOOST_AUTO_TEST_SUITE(deaths)

BOOST_AUTO_TEST_CASE(a_death_is_a_crash_until_others_wait_for_it) {
  const std::string death = raises(5, out_of_memory, "torch/nn/modules/linear.py");
  const Result crash = trace_log(death + torchrun_end(5, 1));
  CHECK_VERDICT(crash, "crash 5");
  BOOST_TEST(hosts_in(crash) == "node1");
  BOOST_TEST(cause_in(crash).cause == "out-of-memory");
  BOOST_TEST(to_string(cause_in(crash).location) == "main.py:9:1");
  CHECK_CONTAINS(words_of(crash), "step(batch)");
  CHECK_CONTAINS(words_of(crash), "job.log:8: " + out_of_memory);

  const Result hang = trace_log(death + on_ranks_but(8, 5, world_timeout) + torchrun_end(2, -6));
  CHECK_VERDICT(hang, "hang 5");
  BOOST_TEST(hang.verdict.findings.size() == 1);
  BOOST_TEST(cause_in(hang).consequences == 7);
  BOOST_TEST(cause_in(hang).cause == "out-of-memory");
  CHECK_CONTAINS(words_of(hang), "root cause, rank 2,");
}

BOOST_AUTO_TEST_CASE(ranks_that_die_with_the_first_on_its_host_are_not_blamed) {
  CHECK_VERDICT(
      trace_log(on_ranks(12, [](int rank) { return init(rank, 12); }) +
                raises(5, "KeyError: 'ids'") + torchrun_end(5, 1) +
                on_ranks(12, [](int rank) { return rank / 4 == 1 ? "" : world_timeout(rank); })),
      "hang 5");
}

BOOST_AUTO_TEST_CASE(ranks_that_lose_their_peer_are_not_blamed_though_they_print_first) {
  const std::string others = on_ranks_but(4, 2, [](int rank) { return raises(rank, peer_closed); });
  CHECK_VERDICT(trace_log(others + raises(2, "ValueError: bad") + torchrun_end(0, 1)), "crash 2");
  CHECK_VERDICT(trace_log(others + torchrun_end(2, -9)), "crash 2");
}

BOOST_AUTO_TEST_CASE(a_users_own_connection_is_not_the_jobs) {
  const std::string reset = "ConnectionResetError: [Errno 104] Connection reset by peer";
  CHECK_VERDICT(trace_log(raises(2, reset, "urllib3/response.py")), "crash 2");
  CHECK_VERDICT(trace_log(raises(2, reset, "torch/distributed/distributed_c10d.py")), "network");
}

BOOST_AUTO_TEST_CASE(ranks_that_fail_alike_are_one_finding_and_the_first_sort_leads) {
  const Result result = trace_log(raises(3, "IndexError: index 7") + raises(0, out_of_memory) +
                                  raises(1, "IndexError: index 9"));
  CHECK_VERDICT(result, "crash 1 3");
  BOOST_TEST(result.verdict.findings.at(1).ranks == std::vector{0});
}

BOOST_AUTO_TEST_CASE(in_files_of_their_own_the_earlier_exit_leads) {
  const auto job = [](const std::string& first_hosts_time) {
    return trace_files(
        {{"a.log", raises(1, "KeyError: 1") + torchrun_end(1, 1, "<N/A>", first_hosts_time)},
         {"b.log", torchrun_end(6, -11, "<N/A>", "00:05:00")}});
  };
  CHECK_VERDICT(job("00:04:00"), "crash 1");
  CHECK_VERDICT(job("00:06:00"), "crash 6");
}

BOOST_AUTO_TEST_CASE(an_error_with_no_rank_is_tied_to_the_exit_that_follows_it) {
  for (const char* prefix : {"", "[default1]:", "app | 08:00:00 | "}) {
    const Result result = trace_log(traceback(prefix, "KeyError: 'ids'") + torchrun_end(5, 1));
    CHECK_VERDICT(result, "crash 5");
    BOOST_TEST(result.verdict.findings.size() == 1);
    CHECK_CONTAINS(words_of(result), "KeyError: 'ids'");
    CHECK_CONTAINS(words_of(result), "main.py:9");
  }
  const Result recorded = trace_log(torchrun_end(5, 1, traceback("  ", "KeyError: 'ids'")));
  CHECK_VERDICT(recorded, "crash 5");
  CHECK_CONTAINS(words_of(recorded), "main.py:9");
  CHECK_VERDICT(trace_log(traceback("", "KeyError: 'ids'")), "crash");
  CHECK_VERDICT(trace_files({{"rank_6.err", traceback("", "KeyError: 'ids'")}}), "crash 6");
}

BOOST_AUTO_TEST_CASE(a_fault_of_the_hardware_says_which_host_to_leave_out) {
  const auto job = [](const std::string& error) {
    return trace_log(
        "[rank6]:[E101 00:00:01.1 ProcessGroupNCCL.cpp:1515] [PG 3 Rank 0] Process "
        "group watchdog thread terminated with exception: CUDA error: " +
        error + "\n" + torchrun_end(6, -6));
  };
  const Result fault = job("uncorrectable ECC error encountered");
  CHECK_VERDICT(fault, "crash 6");
  BOOST_TEST(hosts_in(fault) == "node1");
  BOOST_TEST((cause_in(fault).remedy == Remedy::exclude_hosts));
  BOOST_TEST(
      (cause_in(job("an illegal memory access was encountered")).remedy == Remedy::investigate));
}

BOOST_AUTO_TEST_CASE(nccls_warning_is_given_to_the_rank_of_its_process) {
  const Result result = trace_log(
      healthy_calls() + "node0:102:202 [2] alloc.h:123 NCCL WARN Cuda failure 2 'out of memory'\n");
  CHECK_VERDICT(result, "crash 2");
  BOOST_TEST(hosts_in(result) == "node0");
}

BOOST_AUTO_TEST_CASE(a_fatal_signal_has_the_line_of_its_own_thread) {
  const Result result = trace_log(
      "Fatal Python error: Segmentation fault\n\nThread 0x01 (most recent call first):\n"
      "  File \"log.py\", line 2 in flush\n\nCurrent thread 0x02 (most recent call first):\n"
      "  File \"/env/lib/python3.12/ctypes/__init__.py\", line 525 in string_at\n"
      "  File \"main.py\", line 4 in load\n  File \"main.py\", line 30 in <module>\n" +
      torchrun_end(1, -11));
  CHECK_VERDICT(result, "crash 1");
  CHECK_CONTAINS(words_of(result), "SIGSEGV");
  BOOST_TEST(cause_in(result).location.line() == 4);
}

BOOST_AUTO_TEST_CASE(a_job_that_died_never_passes) {
  CHECK_VERDICT(trace_log(healthy_calls()), "pass");
  for (const char* last_words :
       {"Killed", "Segmentation fault (core dumped)", "run.sh: line 5:  99 Killed   python main.py",
        "srun: error: node0: task 0: Exited with exit code 1", "srun: error: Node failure on node0",
        "slurmstepd: error: *** JOB 7 ON node0 CANCELLED AT 2026-01-01T00:00:00 ***",
        "[launch.py:325:sigkill_handler] ['python'] exits with return code = -9",
        "mpirun detected that one or more processes exited with non-zero status, thus causing",
        "torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal "
        "SIGKILL",
        "W0101 00:00:01.1 50 api.py:897] Sending process 100 closing signal SIGTERM",
        "E0101 00:00:01.1 50 api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 9) of binary: p",
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
        "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.",
        "  what():  std::bad_alloc"}) {
    BOOST_TEST_INFO(last_words);
    BOOST_TEST(verdict_of(trace_log(healthy_calls() + last_words + "\n")) == "crash");
  }
}

BOOST_AUTO_TEST_CASE(an_error_that_the_job_goes_on_from_is_no_failure) {
  const std::string handled =
      "Traceback (most recent call last):\n  File \"main.py\", line 9, in try_batch\n    f()\n" +
      out_of_memory + "\n";
  const std::string ignored = "Exception ignored in: <function f>\n" + traceback("", "OSError: 9");
  for (const std::string& words :
       {handled, ignored, std::string("Trying again: CUDA out of memory\n"),
        std::string("Killed 3 stale workers\nError: none\n")})
    CHECK_VERDICT(trace_log(words + healthy_calls()), "pass");
  CHECK_VERDICT(trace_log(healthy_calls() + ignored), "pass");
  CHECK_VERDICT(trace_log(healthy_calls() + handled), "crash");
  // It is not known whose it was, nor that it was handled.
  const std::string helpers = traceback("", "ImportError: no apex");
  CHECK_VERDICT(trace_log(helpers + healthy_calls()), "inconclusive");
  const Result later = trace_log(helpers + on_ranks(300, [](int) { return "loss 2.5\n"; }) +
                                 traceback("", "KeyError: 'ids'") + torchrun_end(1, 1));
  CHECK_CONTAINS(words_of(later), "KeyError");
  BOOST_TEST(later.verdict.findings.size() == 1);
}

BOOST_AUTO_TEST_CASE(an_exception_after_the_timeouts_is_not_their_cause) {
  const std::string timeouts = world_timeout(0) + world_timeout(1);
  CHECK_VERDICT(trace_log(timeouts + raises(1, "KeyError: 1")), "hang");
  CHECK_VERDICT(trace_log(timeouts + raises(7, "KeyError: 1")), "hang");
  CHECK_VERDICT(trace_log(raises(7, "KeyError: 1") + timeouts), "hang 7");
  CHECK_VERDICT(trace_log(on_ranks(4, world_timeout) + torchrun_end(2, -6)), "hang");
}

BOOST_AUTO_TEST_CASE(a_mismatch_comes_before_the_deaths_that_it_causes) {
  CHECK_VERDICT(trace_log(raises(3, "RuntimeError: CUDA error: an illegal memory access") +
                          timeout(0, 9) + timeout(1, 9) + timeout(2, 9, "ALLREDUCE", 1)),
                "mismatch 2");
  CHECK_VERDICT(trace_log("  what():  [enforce fail at pair.cc:446] op.preamble.length <= "
                          "op.nbytes. 20 vs 16\n" +
                          torchrun_end(0, -6)),
                "mismatch");
}

BOOST_AUTO_TEST_CASE(the_output_says_why_a_rank_left_no_dump) {
  std::map<std::string, std::string> files{{"job.log", torchrun_end(3, -9)}};
  for (int rank = 0; rank < 3; ++rank)
    files[text("rank_{}", rank)] =
        dump_json(rank, {{"0", 1, "nccl:all_reduce", "scheduled"}}, two_by_two());
  const Result result = trace_files(files);
  CHECK_VERDICT(result, "hang 3");
  CHECK_CONTAINS(words_of(result), "rank 3 on node0 died of SIGKILL");
  CHECK_CONTAINS(words_of(result), "ranks 0-2 wait in all_reduce");
}

BOOST_AUTO_TEST_CASE(slurms_time_limit_blames_none_of_the_ranks_that_it_ends) {
  const std::string limit =
      "slurmstepd: error: *** JOB 7 ON node0 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT "
      "***\n";
  const Result result = trace_log(limit + raises(1, peer_closed) + raises(2, "OSError: closed") +
                                  torchrun_end(3, -15) + "srun: error: node0: task 0: Killed\n");
  CHECK_VERDICT(result, "crash");
  BOOST_TEST(cause_in(result).cause == "time-limit");
  BOOST_TEST(cause_in(result).hosts.empty());
  CHECK_VERDICT(trace_log(on_ranks(4, world_timeout) + limit), "hang");
}

BOOST_AUTO_TEST_CASE(slurms_task_is_a_rank_only_if_no_launcher_is_between) {
  const std::string kill =
      "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have "
      "been OOM Killed.\nsrun: error: node1: task 1: Out Of Memory\n";
  const Result direct = trace_log(kill + "srun: error: node0: tasks 0,2-3: Terminated\n");
  CHECK_VERDICT(direct, "crash 1");
  BOOST_TEST(hosts_in(direct) == "node1");
  const Result launched = trace_log(torchrun_end(6, -9) + kill);
  CHECK_VERDICT(launched, "crash 6");
  BOOST_TEST(cause_in(launched).cause == "host-out-of-memory");
  BOOST_TEST(launched.verdict.findings.size() == 1);
  const Result labelled = trace_log("1: [rank6]: step 3\n" + kill);
  CHECK_VERDICT(labelled, "crash");
  BOOST_TEST(hosts_in(labelled) == "node1");
}

BOOST_AUTO_TEST_CASE(a_failed_host_is_the_one_that_srun_names) {
  const Result result = trace_log(
      "slurmstepd: error: *** STEP 7.0 ON node0 CANCELLED AT 2026-01-01T00:00:00 DUE TO NODE "
      "FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***\nsrun: error: Node failure on node3\n");
  BOOST_TEST(hosts_in(result) == "node3");
  BOOST_TEST((cause_in(result).remedy == Remedy::exclude_hosts));
}

BOOST_AUTO_TEST_SUITE_END()
