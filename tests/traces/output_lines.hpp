#pragma once

#include "tests/traces/log_lines.hpp"

// What Python and torchrun print as a job dies. Each host has four ranks, as in `header`.
namespace shardcheck::testing {

/// An uncaught exception at main.py:9, raised within `library` if that is given.
inline std::string traceback(const std::string& prefix, const std::string& error,
                             const std::string& library = {}) {
  const std::string inner =
      library.empty()
          ? ""
          : text("{}  File \"/env/lib/python3.12/site-packages/{}\", line 70, in f\n{}    g()\n",
                 prefix, library, prefix);
  return text(
      "{0}Traceback (most recent call last):\n{0}  File \"main.py\", line 30, in <module>\n"
      "{0}    main()\n{0}  File \"main.py\", line 9, in main\n{0}    step(batch)\n{1}{0}{2}\n",
      prefix, inner, error);
}

inline std::string raises(int rank, const std::string& error, const std::string& library = {}) {
  return traceback(text("[rank{}]: ", rank), error, library);
}

inline const std::string out_of_memory = "torch.OutOfMemoryError: CUDA out of memory.";
inline const std::string peer_closed =
    "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.9]:4100";
inline const std::string gloo_timeout =
    "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 8000ms for recv "
    "operation to complete";

/// torchrun on the host of `rank` sees it exit with `code`, and ends the host's other ranks.
inline std::string torchrun_end(int rank, int code, const std::string& message = "<N/A>",
                                const std::string& clock = "00:00:05") {
  const int host = rank / 4;
  std::string lines;
  for (int other = 4 * host; other < 4 * host + 4; ++other) {
    if (other == rank) continue;
    lines += text("W0101 {}.1 {} api.py:897] Sending process {} closing signal SIGTERM\n", clock,
                  50 + host, 100 + other);
  }
  return lines +
         text(
             "E0101 {0}.2 {1} api.py:869] failed (exitcode: {2}) local_rank: {3} (pid: {4}) of "
             "binary: python\ntorch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
             "main.py FAILED\nFailures:\n  <NO_OTHER_FAILURES>\n"
             "Root Cause (first observed failure):\n[0]:\n  time      : 2026-01-01_{0}\n"
             "  host      : node{5}\n  rank      : {6} (local_rank: {3})\n"
             "  exitcode  : {2} (pid: {4})\n  error_file: <N/A>\n  traceback : {7}\n======\n",
             clock, 50 + host, code, rank % 4, 100 + rank, host, rank, message);
}

template <class Lines>
std::string on_ranks_but(int count, int left_out, const Lines& lines) {
  return on_ranks(count, [&](int rank) { return rank == left_out ? "" : lines(rank); });
}

/// Calls that agree, so that the log passes unless something else is in it.
inline std::string healthy_calls() {
  return on_ranks(4, [](int rank) { return init(rank) + call(rank, {}); });
}

inline const Finding& cause_in(const Result& result) { return result.verdict.findings.at(0); }
inline std::string hosts_in(const Result& result) { return join(cause_in(result).hosts, " "); }

}  // namespace shardcheck::testing
