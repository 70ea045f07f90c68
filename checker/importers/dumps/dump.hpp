#pragma once

#include <optional>

#include "checker/importers/common/spellings.hpp"
#include "checker/importers/dumps/coalesced.hpp"
#include "checker/importers/dumps/data_tree.hpp"
#include "core/comm/trace.hpp"

namespace shardcheck::traces {

/// The numbers of a group's last work that was enqueued, and that has completed. Each is a
/// transfer's or a collective's, whichever that work was.
struct GroupStatus {
  int64_t enqueued = not_known;
  int64_t completed = not_known;
};

/// A process group, as one rank's dump names it.
struct DumpedGroup {
  std::string name;
  std::string description = {};
  std::vector<int> ranks = {};    ///< Empty if the dump does not say.
  bool counts_transfers = false;  ///< They take numbers from its collectives, as in PyTorch 2.4.
  GroupStatus status = {};

  bool is_world() const { return name == "0" || description == "default_pg"; }
};

/// What follows a call that is only `scheduled`, in a dump that may leave out completed entries.
enum class Sequel : uint8_t {
  next_entry,             ///< Or some other sign that its state is its own.
  closing_entry,          ///< That of its batch.
  omitted_closing_entry,  ///< It is a batch's, and that has completed.
  gap,                    ///< Some completed entry, which may be the closing one.
  nothing                 ///< It is the last that the dump shows.
};

/// A collective, a batch of collectives, or one transfer.
struct DumpedCall {
  TracedCall call;  ///< Its terms and line are the Dump's numbers. A transfer has no sequence yet.
  int group = 0;
  int peer_index = -1;  ///< For a transfer, the other end's number in the group.
  Sequel sequel = Sequel::next_entry;
};

/// One rank's Flight Recorder dump.
struct Dump {
  std::string path = {};
  int rank = 0;
  std::optional<CommLibrary> library = {};
  bool has_wrapped = false;      ///< Or has lost entries in any other way.
  bool omits_completed = false;  ///< As with TORCH_INCLUDE_ONLY_ACTIVE=1.
  std::vector<DumpedGroup> groups = {};
  std::vector<DumpedCall> calls = {};
  Numbering<CallTerms> terms = {};
  CoalescedCalls coalesced = {};
  Numbering<SourceLine> lines = {};
};

/// Null if the data is something else than a dump. Throws InputError if it is a damaged one.
std::optional<Dump> read_dump(const DataTree& tree);

/// Every number in `words`. Throws InputError if one is too great for a rank.
std::vector<int> ranks_in(std::string_view words);

/// The last number in a file's name, which is the only place that has a dump's rank.
int rank_in_name(const std::string& path);

/// Puts the dumps of a job of at least `least_ranks` together. Throws InputError if two are of one
/// rank.
Trace trace_of_dumps(std::vector<Dump> dumps, int least_ranks);

}  // namespace shardcheck::traces
