#pragma once

#include <vector>

#include "checker/importers/dumps/dump.hpp"

// Which calls match, where dumps have lost the earlier ones and their numbers do not say.
namespace shardcheck::traces {

/// The sends from one rank to another, and their receives.
struct DumpedChannel {
  std::vector<DumpedCall> sends;
  std::vector<DumpedCall> receives;
};

// A dump of only active entries keeps the transfers of a batch that has completed, and they look
// like lone ones that have not.

/// Whether the channel's own transfers show that they were in such batches.
bool shows_omitted_batches(const DumpedChannel& channel);

/// Marks those that were as finished. `is_usual` is whether any channel of its group shows some.
void finish_omitted_batches(DumpedChannel& channel, bool is_usual);

// Each of these gives calls their sequence numbers. Where the finished ones agree in no way, it
// keeps only the unfinished ones, and adds a doubt.

/// For each channel of which an end begins late. The first unfinished send matches the first
/// unfinished receive, unless their terms show that one end is ahead.
void line_up_channels(Trace& trace);

/// For a group whose members number its collectives differently. Their last finished calls match.
void line_up_collectives(TracedGroup& group, Trace& trace);

}  // namespace shardcheck::traces
