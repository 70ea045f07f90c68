#include "sim/exchange.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/program/call_log.hpp"
#include "sim/collectives.hpp"

namespace shardcheck {

Ranks Exchange::make_calls(const Ranks& ranks, std::span<Executor> executors) {
  Ranks released;
  for (const int rank : ranks) {
    if (executors[rank].finished()) continue;
    Pending& own = pending_[rank];
    own.messages = executors[rank].pending_calls();
    own.unmatched = own.messages.size();
    for (size_t i = 0; i < own.messages.size(); ++i) {
      const Message& message = own.messages[i];
      auto [entry, added] = signatures_.try_emplace(message.instruction);
      if (added)
        entry->second = signature_of(programs_.program(rank), *message.instruction, programs_.mesh);
      std::optional<Meeting> meeting =
          matcher_.post(matcher_.posting(programs_.mesh, rank, message.call(), entry->second, i));
      if (meeting) deliver(*meeting, released);
    }
  }
  outcomes_.clear();
  std::sort(released.begin(), released.end());
  for (const int rank : released) {
    executors[rank].complete_calls(pending_[rank].messages);
    pending_[rank].messages.clear();
  }
  return released;
}

Message& Exchange::message_of(const Posting& posting) {
  return pending_[posting.rank].messages[posting.position];
}

void Exchange::deliver(Meeting& meeting, Ranks& released) {
  ensure(!find_disagreement(meeting), "simulated calls disagree");
  if (const Call& call = message_of(meeting[0]).call();
      call.axes.size() > 1 && !is_transfer(call.kind)) {
    std::ranges::sort(meeting, {}, [&](const Posting& posting) {
      return programs_.mesh.index_in_group(posting.rank, call.axes);
    });
  }
  SmallVector<const Message*> members;
  SmallVector<const void*> key;
  for (const Posting& posting : meeting) {
    members.push_back(&message_of(posting));
    key.insert(key.end(), {members.back()->instruction, members.back()->operand.identity()});
  }
  Outcome& outcome = outcomes_[key];
  if (outcome.results.empty()) {
    outcome.results = collective_results(members, device_);
    for (const Message* member : members) outcome.operands.push_back(member->operand);
  }
  for (size_t i = 0; i < meeting.size(); ++i) {
    message_of(meeting[i]).result = outcome.results[i];
    if (--pending_[meeting[i].rank].unmatched == 0) released.push_back(meeting[i].rank);
  }
}

}  // namespace shardcheck
