#include "checker/importers/common/self_transfers.hpp"

#include <algorithm>

#include "core/base/text.hpp"

namespace shardcheck::traces {

void add_faulty_self_transfers(Trace& trace, int rank, const std::string& group_name,
                               std::span<const TracedCall> calls) {
  for (size_t next = 0; next < calls.size();) {
    std::vector<TracedCall> sends;
    std::vector<TracedCall> receives;
    for (const int batch = calls[next].position;
         next < calls.size() && calls[next].position == batch; ++next) {
      const bool is_send = trace.terms[calls[next].terms].kind == Collective::send;
      (is_send ? sends : receives).push_back(calls[next]);
    }
    const auto [send, receive] =
        std::ranges::mismatch(sends, receives, [&](const TracedCall& a, const TracedCall& b) {
          return !first_difference(trace.terms[a.terms], trace.terms[b.terms]);
        });
    if (send == sends.end() && receive == receives.end()) continue;
    TracedGroup channel{.name = text("from rank {} to itself in {}", rank, group_name),
                        .members = {{rank}, {rank}},
                        .is_channel = true};
    if (send != sends.end()) channel.members[0].calls = {*send};
    if (receive != receives.end()) channel.members[1].calls = {*receive};
    for (TracedMember& member : channel.members) {
      for (TracedCall& call : member.calls) {
        call.sequence = 1;
        call.state = CallState::queued;
      }
    }
    trace.groups.push_back(std::move(channel));
    return;
  }
}

}  // namespace shardcheck::traces
