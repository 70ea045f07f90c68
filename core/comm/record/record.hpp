#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/platform/file_guards.hpp"
#include "core/base/tensor_id.hpp"
#include "core/comm/record/rank_end.hpp"
#include "core/comm/record/timeline.hpp"
#include "core/comm/source_line.hpp"
#include "core/comm/terms.hpp"
#include "core/mesh/placement.hpp"
#include "core/tensor/tensor.hpp"

// What the ranks of a job did. docs/records.md describes the files and the meaning of each field.
namespace shardcheck {

/// Global ranks, in the group's order.
using SharedRanks = std::shared_ptr<const std::vector<int>>;

constexpr int set_up_step = -1;

/// When NCCL makes a group's communicator. It is unknown for a spec's groups, and for gloo's.
enum class Connects : uint8_t { unknown, on_first_use, eagerly };

struct CoalescedTensor {
  ElementType dtype;
  int64_t count = 0;
};

/// A call as a rank made it.
struct RecordedCall {
  CallTerms terms;  ///< Its kind and count are always known.
  SharedRanks group = {};
  int peer = -1;  ///< For a transfer, the global rank at the other end.

  bool batched_with_next = false;
  bool blocking = true;
  /// How many later calls a non-blocking one's wait comes after; nothing if it is never awaited.
  std::optional<int> calls_before_wait = {};

  int step = 0;
  std::string communicator = {};  ///< The group's name, if it has one.
  std::string axis = {};          ///< What findings call the group.
  SourceLine source = {};
  std::string serves = {};
  std::string phase = {};
  int instruction = -1;  ///< Its number in the rank's program, if there is one. Files lack it.

  // Only a framework's recorder gives these.
  Connects connects = Connects::unknown;
  bool is_in_batch = false;      ///< Even if it is the batch's only call.
  bool is_wait_implied = false;  ///< The framework waits for it, where the recorder cannot see.
  std::vector<CoalescedTensor> coalesced = {};  ///< If it has several, which add up to `terms`.
  std::shared_ptr<const std::vector<SourceLine>> callers = {};  ///< Outwards from `source`.

  bool is_transfer() const { return terms.is_transfer(); }

  /// The ranks with whose calls `rank`'s is matched: the group, or the sender and the receiver.
  std::vector<int> matched_ranks(int rank) const;

  /// What findings say that it is for.
  TensorId tensor() const;
};

/// "all_reduce of 12 float32, op=sum, among ranks 0-3"
std::string to_string(const RecordedCall& call);

/// The same, and then ", for h (train.py:40)" as far as that is known.
std::string with_origin(const RecordedCall& call);

/// A `new_group`, which every rank of the job must make, whether or not it is a member.
struct GroupCreation {
  enum class Awaits : uint8_t { nobody, members, all };

  RecordedCall call;  ///< Its `group` is the new one, and its terms name that.
  Awaits awaits = Awaits::nobody;
  size_t calls_before = 0;
};

/// The first time that a rank came to an `if`, a loop or the like, or took one of its arms.
struct Branch {
  /// What an arm does that may change which calls come after it.
  enum class Effect : uint8_t { none, changes_values, leaves_iteration };

  SourceLine test;
  int64_t first_line = 0;  ///< Of the arm; 0 if the rank has only come to the test.
  int64_t last_line = 0;
  Effect effect = Effect::none;
  int64_t effect_line = 0;
  int step = 0;
  size_t calls_before = 0;
};

struct RecordedPiece {
  TensorId id;
  Tensor values = {};
  int step = 0;
  bool updated = false;

  std::optional<Shape> whole = {};
  Placement placement = {};
  std::optional<int64_t> order = {};
  double rounding = 0;
  SourceLine source = {};

  Axes unknown_axes = {};  ///< On these, `placement` says nothing.
  bool is_optional = false;
  bool is_final = false;  ///< Nothing that is recorded will reduce it later.
  DType precision = DType::float64;
  std::optional<DType> own_precision = {};
};

struct RankRecord {
  std::vector<RecordedCall> calls;
  std::vector<RecordedPiece> pieces;
  int steps = 0;     ///< Those that began.
  RankEnd end = {};  ///< Unless it finished, the rank's record is cut short, and has no pieces.
  Timeline timeline = {};
  bool begins_late = false;                      ///< It may have made calls before these.
  std::vector<RecordedCall> unended_batch = {};  ///< What it had of the batch in which it was cut.
  std::vector<GroupCreation> creations = {};
  std::vector<Branch> branches = {};
};

struct Record {
  Mesh mesh;
  bool partial = false;  ///< Ranks are left out on purpose.
  bool has_calls = true;
  std::map<int, RankRecord> ranks = {};

  /// The ranks that should be here in full and are not.
  std::vector<int> ranks_cut_short() const;
  std::vector<int> ranks_held() const;
  int steps() const;
  bool has_calls_between_ranks() const;
};

/// Throws InputError for a damaged record, and Unavailable if not even a header is left.
Record read_record(const std::string& folder);

/// Makes the folder, and removes the record that is in it. Throws InputError, and removes
/// nothing, if a file is named like a record's but is something else. No other run clears or
/// writes a record there while the lock lives, so the ranks of two are never mixed.
std::unique_ptr<FolderLock> clear_record(const std::string& folder);
void write_record(const std::string& folder, const Record& record);

// `ending` is ".jsonl" or ".safetensors".
std::string rank_file(const std::string& folder, int rank, std::string_view ending);
std::vector<int> ranks_with_files(const std::string& folder, std::string_view ending);

constexpr const char* record_format = "shardcheck record";
constexpr int record_version = 1;

}  // namespace shardcheck
