#pragma once

#include <span>

#include "checker/importers/logs/op_counts.hpp"

// A log may have a hundred million calls, and a job that hangs does so at its end. So only the
// latest calls are held. Of the others, each handle keeps a count and a checksum, by which they are
// still compared.
namespace shardcheck::traces {

/// Lets go of the older calls of every sequence, until about `kept` are left in all. Gives how many
/// are.
size_t forget_older_calls(Log& log, size_t kept);

/// What has been let go of the sequence that `member`'s calls are the end of.
ForgottenCalls forgotten_before(const MemberCalls& member, const Log& log);

/// For each member, the checksum of its first `count` calls; null if it has made fewer. `count` is
/// at least the number that any has forgotten.
std::vector<std::optional<uint64_t>> checksums_of_first(int64_t count,
                                                        std::span<const MemberCalls> members,
                                                        const Log& log);

}  // namespace shardcheck::traces
