#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "core/mesh/mesh.hpp"
#include "core/tensor/shape.hpp"

// The calls of a real job, as far as its dumps, logs or records show them. Unlike a program's, they
// have holes: a rank may be absent, and what is seen of it may begin late or end early.
namespace shardcheck::traces {

constexpr int64_t not_known = -1;

/// What a call says about itself. A field that its source does not give is empty or `not_known`.
struct Terms {
  std::string kind = {};
  std::string dtype = {};
  int64_t input_count = not_known;
  int64_t output_count = not_known;
  std::string op = {};
  int64_t root = not_known;

  /// The elements for and from each member, where the source has them.
  Shape sent = {};
  Shape received = {};

  bool counts_may_differ = false;  ///< Members may rightly pass different numbers of elements.

  bool is_transfer() const { return kind == "send" || kind == "recv"; }
  bool operator==(const Terms&) const = default;
  bool operator<(const Terms& other) const;
};

/// "all_reduce of 12 float32, op=sum"
std::string to_string(const Terms& terms);

/// A line of the user's code, or of a log.
struct Site {
  std::string file = {};
  int64_t line = 0;
  bool operator<(const Site& other) const {
    return std::tie(line, file) < std::tie(other.line, other.file);
  }
};

/// Numbers equal values alike, from 0 for the default value. A job has millions of calls, but few
/// distinct terms and sites.
template <class Value>
class Numbering {
 public:
  Numbering() { number(Value{}); }

  int number(const Value& value) {
    const auto [entry, is_new] = numbers_.try_emplace(value, int(values_.size()));
    if (is_new) values_.push_back(value);
    return entry->second;
  }

  /// For a value that no other will equal.
  int add(Value value) {
    values_.push_back(std::move(value));
    return int(values_.size() - 1);
  }
  const Value& operator[](int number) const { return values_[number]; }
  const std::vector<Value>& values() const { return values_; }

 private:
  std::vector<Value> values_;
  std::map<Value, int> numbers_;
};

enum class Progress : uint8_t {
  made,  ///< The source does not tell whether it succeeded.
  queued,
  started,
  timed_out,
  finished
};

constexpr bool is_unfinished(Progress progress) {
  return progress != Progress::made && progress != Progress::finished;
}

struct TracedCall {
  int64_t sequence = 0;  ///< Equal on the calls of a group that match.
  int64_t moment = 0;    ///< Roughly orders the calls of all ranks.
  int position = 0;      ///< Orders one rank's calls over all groups. A batch shares one.
  int terms = 0;
  int site = 0;
  Progress progress = Progress::made;
};

struct Member {
  int rank = 0;
  std::vector<TracedCall> calls = {};  ///< By ascending sequence.
  bool begins_late = false;            ///< It may have made calls before these,
  int64_t first_moment = 0;            ///< but not after this moment.
  bool ends_early = false;             ///< It may have made calls after these.

  const TracedCall* find(int64_t sequence) const;
};

/// Room for the grouped calls that share an opCount.
constexpr int64_t calls_per_launch = 1 << 20;

/// Ranks whose calls match by their order: a process group, or a sender and its receiver.
struct Group {
  std::string name;  ///< As in "all_reduce in NAME".
  std::string axis = {};
  std::vector<Member> members = {};    ///< In the group's order, where that is known.
  std::vector<int> absent = {};        ///< Members of which nothing is seen.
  bool is_complete = true;             ///< It has no members but these.
  bool is_channel = false;             ///< It carries one rank's sends to one other.
  bool is_numbered_by_launch = false;  ///< A sequence is NCCL's opCount times `calls_per_launch`.

  /// Members and absent ones, ascending.
  std::vector<int> ranks() const;
};

struct Job {
  std::string source;  ///< What one rank leaves behind: "dump", "log" or "record".
  std::string library = {};
  int rank_count = 0;
  std::vector<int> ranks_seen = {};  ///< Those known to have made no calls but the ones in groups.
  std::vector<Group> groups = {};
  Numbering<Terms> terms = {};
  Numbering<Site> sites = {};

  std::vector<std::string> notes = {};
  std::vector<std::string> doubts = {};  ///< Why finding nothing would not be a pass.
};

/// "all_reduce of 12 float32 (train.py:40)"
std::string describe(const Job& job, const TracedCall& call);

/// Elements in a shape, or a sum of them, stop here rather than overflow.
int64_t capped_product(int64_t a, int64_t b);
int64_t capped_sum(int64_t a, int64_t b);

/// Our name for a collective that PyTorch calls `_all_gather_base`, `ALLGATHER` or the like.
std::string kind_named(std::string_view name);

/// Whether the sizes that PyTorch reports for this kind of call are each member's own.
bool has_own_counts(std::string_view kind);

}  // namespace shardcheck::traces
