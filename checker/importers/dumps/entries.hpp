#pragma once

#include <map>
#include <string_view>
#include <tuple>

#include "checker/importers/common/spellings.hpp"
#include "checker/importers/dumps/dump.hpp"

namespace shardcheck::traces {

/// The inputs or the outputs of an entry.
struct EntryTensors {
  Shape counts = {};
  std::string_view first_dtype = {};
  std::vector<std::string_view> later_dtypes = {};
};

/// An entry of a dump, as PyTorch writes it.
struct DumpEntry {
  std::string_view name = {};
  int group = 0;  ///< A place in the Dump's groups.
  std::string_view state = {};
  EntryTensors inputs = {};
  EntryTensors outputs = {};
  int64_t sequence = not_known;
  int64_t transfer_sequence = 0;
  int64_t record_id = 0;
  int64_t created = 0;
  bool retired = false;
  int line = 0;
  GroupStatus status = {};  ///< Of its group, at the time of the dump.
};

/// Makes a dump's calls of its entries. A batch has an entry for each of its calls, which stays
/// `scheduled` for ever, and then a closing one, `coalesced`, with the true state.
class CallCollector {
 public:
  explicit CallCollector(Dump& dump) : dump_(dump) {}

  void add(const DumpEntry& entry);
  void finish();

 private:
  /// What a group's entries have shown so far.
  struct GroupNumbers {
    int64_t last = not_known;
    int64_t spent_on_transfers = 0;
    int64_t last_transfer = 0;
    GroupStatus status = {};
  };

  /// The entries so far that share their numbers.
  struct Batch {
    std::tuple<int, int64_t, int64_t> numbers = {};
    size_t first_call = 0;
    int entries = 0;  ///< Without the closing one.
    bool is_transfers = false;
    bool is_closed = false;
    bool is_surely_batch = false;
    CallTerms whole = {};  ///< Of collectives.
    std::vector<CoalescedPart> parts = {};
  };

  void count_numbers(const DumpEntry& entry, bool is_transfer, bool follows_gap);
  void add_collective(const DumpEntry& entry, const CallTerms& terms, const DumpedCall& call);
  void end_batch(Sequel sequel);
  Sequel by_status(const DumpedCall& transfer, int64_t number) const;

  Dump& dump_;
  Batch batch_;
  std::map<int, GroupNumbers> group_numbers_;
  std::vector<int64_t> transfer_sequences_;  // For each call.
  int position_ = 0;
  int64_t last_record_id_ = 0;
  bool has_completed_entry_ = false;
  bool may_begin_within_batch_ = false;
};

}  // namespace shardcheck::traces
