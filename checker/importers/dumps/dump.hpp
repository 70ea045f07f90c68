#pragma once

#include <optional>

#include "checker/importers/dumps/data_tree.hpp"
#include "core/comm/trace.hpp"

namespace shardcheck::traces {

/// A process group, as one rank's dump names it.
struct DumpedGroup {
  std::string name;
  std::string description = {};
  std::vector<int> ranks = {};  ///< Empty if the dump does not say.

  bool is_world() const { return name == "0" || description == "default_pg"; }
};

/// A collective, a batch of collectives, or one transfer.
struct DumpedCall {
  TracedCall call;  ///< Its terms and line are the Dump's numbers. A transfer has no sequence yet.
  int group = 0;
  int peer_index = -1;  ///< For a transfer, the other end's number in the group.
};

/// One rank's Flight Recorder dump.
struct Dump {
  std::string path = {};
  int rank = 0;
  std::optional<CommLibrary> library = {};
  bool has_wrapped = false;
  std::vector<DumpedGroup> groups = {};
  std::vector<DumpedCall> calls = {};
  Numbering<CallTerms> terms = {};
  Numbering<SourceLine> lines = {};
};

/// Null if the data is something else than a dump. Throws InputError if it is a damaged one.
std::optional<Dump> read_dump(const DataTree& tree);

/// The last number in a file's name, which is the only place that has a dump's rank.
int rank_in_name(const std::string& path);

/// Puts the ranks' dumps together. Throws InputError if two are of one rank.
Trace trace_of_dumps(std::vector<Dump> dumps);

}  // namespace shardcheck::traces
