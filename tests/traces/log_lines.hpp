#pragma once

#include "tests/traces/jobs.hpp"

// Lines of NCCL and of PyTorch's watchdog.
namespace shardcheck::testing {

inline std::string header(int rank) {
  return text("node{}:{}:{} [{}] NCCL INFO ", rank / 4, 100 + rank, 200 + rank, rank % 4);
}

struct Logged {
  int op_count = 0;
  std::string name = "AllReduce";
  int count = 64;
  int size = 4;
  int root = 0;
  int op = 0;
  int comm = 0;
  int dtype = 7;  // float32
  int stream = 0;
};

inline std::string bare_call(int rank, const Logged& call) {
  return text(
      "{}: opCount {:x} sendbuff 0x7f00 recvbuff (nil) count {} datatype {} op {} root {} "
      "comm 0x5{}{:02} [nranks={}] stream 0x6{}{}\n",
      call.name, call.op_count, call.count, call.dtype, call.op, call.root, call.comm, rank,
      call.size, call.stream, rank);
}

inline std::string call(int rank, const Logged& logged) {
  return header(rank) + bare_call(rank, logged);
}

inline std::string init(int rank, int size = 4) {
  const std::string fields = text(
      "ncclCommInitRank comm 0x50{0:02} rank {0} nranks {1} cudaDev {2} nvmlDev {2} busId 1000 "
      "commId 0xabc - Init ",
      rank, size, rank % 4);
  return header(rank) + fields + "START\n" + header(rank) + fields + "COMPLETE\n";
}

inline std::string split_init(int rank, int comm, int index, int colour) {
  return header(rank) +
         text(
             "ncclCommSplit comm 0x5{0}{1:02} rank {2} nranks 2 cudaDev {1} nvmlDev {1} busId 1 "
             "parent 0x50{1:02} splitCount {0} color {3} key 0- Init COMPLETE\n",
             comm, rank, index, colour);
}

template <class Lines>
std::string on_ranks(int count, const Lines& lines) {
  std::string log;
  for (int rank = 0; rank < count; ++rank) log += lines(rank);
  return log;
}

// The whole log of two ranks, each of which makes `calls(rank)`.
template <class Calls>
std::string log_of_pair(const Calls& calls) {
  return on_ranks(2, [&](int rank) {
    std::string lines = init(rank, 2) + split_init(rank, 1, rank, 0);
    for (Logged logged : calls(rank)) {
      logged.size = 2;
      lines += call(rank, logged);
    }
    return lines;
  });
}

using Calls = std::vector<Logged>;

inline std::string replaced(const std::string& whole, char from, const std::string& to) {
  return join(shardcheck::split(whole, from), to);
}

inline std::string timeout(int rank, int sequence, const std::string& op = "ALLREDUCE",
                           int count = 96, int group_rank = -1) {
  return text(
      "[rank{0}]:[E101 00:00:00.1 ProcessGroupNCCL.cpp:616] [Rank {4}] Watchdog caught collective "
      "operation timeout: WorkNCCL(SeqNum={1}, OpType={2}, NumelIn={3}, NumelOut={3}, "
      "Timeout(ms)=600000) ran for 600020 milliseconds before timing out.\n",
      rank, sequence, op, count, group_rank < 0 ? rank : group_rank);
}

inline std::string in_group(int rank, int sequence, const std::string& tag) {
  return text(
      "[rank{0}]:[E101 00:00:00.2 ProcessGroupNCCL.cpp:1785] [PG {2}] Exception (either an error "
      "or "
      "timeout) detected by watchdog at work: {1}, last enqueued NCCL work: {1}, last completed "
      "NCCL work: {3}.\n",
      rank, sequence, tag, sequence - 1);
}

inline std::string world_timeout(int rank) {
  return timeout(rank, 9) + in_group(rank, 9, text("ID 0 PG GUID 0(default_pg) Rank {}", rank));
}

}  // namespace shardcheck::testing
