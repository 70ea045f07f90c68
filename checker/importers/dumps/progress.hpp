#pragma once

#include <map>

#include "checker/importers/dumps/dump.hpp"

// A dump of only active entries shows no call that its rank has finished. Its `pg_status` does, and
// that tells a rank that is ahead of a call from one that has never made it.
namespace shardcheck::traces {

/// Gives the dump's groups their statuses. Those are keyed by `pg_id`, which only an entry ties to
/// a group: `id_of_group` has what the entries show.
void assign_statuses(Dump& dump, const std::map<int64_t, GroupStatus>& statuses,
                     const std::map<int, int64_t>& id_of_group);

/// If some member has a call that is unfinished, gives the members that show no finished call the
/// last one by their statuses. It has no terms, and its position is before any other's.
void add_last_finished_calls(TracedGroup& group, const std::map<int, GroupStatus>& status_of_rank);

}  // namespace shardcheck::traces
