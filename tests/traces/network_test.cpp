#include <boost/test/unit_test.hpp>

#include "tests/traces/output_lines.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

BOOST_AUTO_TEST_SUITE(network)

namespace {

std::string retries_exceeded(int host, const std::string& peer) {
  return text(
      "node{}:100:200 [0] net_ib.cc:1 NCCL WARN NET/IB: Got completion from peer {}<4100> with "
      "status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129\n",
      host, peer);
}

}  // namespace

BOOST_AUTO_TEST_CASE(the_end_that_failed_connections_share_is_named) {
  const Result peer = trace_log(retries_exceeded(0, "10.0.0.9") + retries_exceeded(1, "10.0.0.9"));
  CHECK_VERDICT(peer, "network");
  BOOST_TEST(hosts_in(peer) == "10.0.0.9");
  BOOST_TEST(hosts_in(trace_log(retries_exceeded(2, "10.0.0.8") +
                                retries_exceeded(2, "10.0.0.9"))) == "node2");
  const Result one = trace_log(retries_exceeded(2, "10.0.0.9"));
  BOOST_TEST(hosts_in(one) == "node2 10.0.0.9");
  BOOST_TEST((cause_in(one).remedy == Remedy::investigate));
}

BOOST_AUTO_TEST_CASE(it_is_the_cause_only_if_no_death_or_timeout_comes_first) {
  const std::string error = retries_exceeded(0, "10.0.0.9");
  const std::string timeouts = on_ranks(4, world_timeout);
  CHECK_VERDICT(trace_log(error + timeouts + torchrun_end(0, -6)), "network");
  BOOST_TEST(cause_in(trace_log(error + timeouts)).consequences == 4);
  CHECK_VERDICT(trace_log(timeouts + error), "hang");
  CHECK_VERDICT(trace_log(error + torchrun_end(6, -9)), "crash 6");
}

BOOST_AUTO_TEST_CASE(nccls_last_error_says_what_its_exception_was) {
  const auto job = [](const std::string& last) {
    return trace_log(
        raises(1,
               "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:268, unhandled "
               "system error") +
        "[rank1]: ncclSystemError: System call failed.\n[rank1]: Last error:\n[rank1]: " + last +
        "\n" + torchrun_end(1, 1));
  };
  const Result result =
      job("socketStartConnect: Connect to 10.0.0.9<4100> failed : No route to host");
  CHECK_VERDICT(result, "network");
  CHECK_CONTAINS(words_of(result), "to 10.0.0.9");
  CHECK_VERDICT(job("Error while creating shared memory segment /dev/shm/nccl-a"), "crash 1");
}

BOOST_AUTO_TEST_CASE(a_remote_error_is_no_timeout_though_the_watchdog_reports_it) {
  CHECK_VERDICT(
      trace_log(
          "[rank3]:[Rank 3] Collective WorkNCCL(SeqNum=9, OpType=ALLREDUCE) raised the following "
          "async exception: NCCL error: remote process exited or there was a network error\n" +
          in_group(3, 9, "0 (default_pg) Rank 3")),
      "network");
}

BOOST_AUTO_TEST_CASE(a_store_that_cannot_be_reached_is_named) {
  const Result result = trace_log(traceback(
      "",
      "torch.distributed.DistNetworkError: The client socket has timed out after 900s while "
      "trying to connect to (node7, 29500)."));
  CHECK_VERDICT(result, "network");
  BOOST_TEST(hosts_in(result) == "node7");
}

BOOST_AUTO_TEST_SUITE_END()
