#pragma once

#include <map>
#include <string>
#include <vector>

#include "checker/result/result.hpp"
#include "tests/support/specs.hpp"

// What real jobs leave behind, written out in the formats of PyTorch and NCCL.
namespace shardcheck::testing {

/// An entry of a Flight Recorder dump.
struct Entry {
  std::string group;
  int64_t sequence = 0;
  std::string name = "nccl:all_reduce";
  std::string state = "completed";  ///< Or "scheduled", "started", or "retired" but not completed.
  int64_t input = 64;
  int64_t output = -1;  ///< As `input`.
  std::string dtype = "Float";
  int64_t transfer_sequence = 0;
  std::vector<std::pair<int64_t, std::string>> more_tensors =
      {};  ///< In and out, with their types.
};

using Groups = std::map<std::string, std::vector<int>>;

/// A send or a receive of the world, such as `send 0->1`.
inline Entry transfer(const std::string& name, const std::string& state, int64_t number,
                      int64_t count = 64) {
  return {"0", 0, "nccl:" + name, state, count, count, "Float", number};
}

inline const Groups pair{{"0", {0, 1}}};

/// The world "0", tp groups "1" and "2", and dp groups "3" and "4" of a mesh of 2 by 2.
const Groups& two_by_two();
std::string tp_of(int rank);
std::string dp_of(int rank);

/// A dump in JSON, which lists those of `groups` that `rank` is in. `dropped` first entries are
/// left out, as by a buffer that has wrapped. With `only_active`, so are the completed ones.
std::string dump_json(int rank, const std::vector<Entry>& entries, const Groups& groups,
                      size_t dropped = 0, bool only_active = false);

/// `trace` on files with these names and contents, in this process.
Result trace_files(const std::map<std::string, std::string>& files, const std::string& spec = {});

using EntriesOfRank = std::map<int, std::vector<Entry>>;
Result trace_dumps(const EntriesOfRank& entries, const Groups& groups = two_by_two(),
                   const std::string& spec = {});

Result trace_log(const std::string& log, const std::string& spec = {});

/// "mismatch 1 3", "hang", "pass" or "inconclusive": the first finding and its ranks, or the
/// status.
std::string verdict_of(const Result& result);

}  // namespace shardcheck::testing

#define CHECK_VERDICT(result, expected)                                  \
  do {                                                                   \
    const ::shardcheck::Result& traced = (result);                       \
    BOOST_TEST_INFO(::shardcheck::testing::words_of(traced));            \
    BOOST_TEST(::shardcheck::testing::verdict_of(traced) == (expected)); \
  } while (false)
