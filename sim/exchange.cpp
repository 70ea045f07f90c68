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
      const auto [terms, is_new] = terms_.try_emplace(message.instruction);
      if (is_new)
        terms->second = terms_of(programs_.program(rank), *message.instruction, programs_.mesh);
      const Membership member = groups_.membership(rank, message.call());
      const std::span<Arrival> matching = pairing_.arrive(
          member, pairing_.next_sequence(member),
          {.rank = rank, .index = member.index, .call = int(i), .terms = &terms->second});
      if (!matching.empty()) deliver(matching, released);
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

Message& Exchange::message_of(const Arrival& arrival) {
  return pending_[arrival.rank].messages[arrival.call];
}

void Exchange::deliver(std::span<Arrival> matching, Ranks& released) {
  std::ranges::sort(matching, {}, &Arrival::index);
  ensure(!find_disagreement(matching), "simulated calls disagree");
  // This call may list the axes in another order than the group's first call did.
  if (const Call& call = message_of(matching[0]).call();
      call.axes.size() > 1 && !is_transfer(call.kind)) {
    std::ranges::sort(matching, {}, [&](const Arrival& arrival) {
      return programs_.mesh.index_in_group(arrival.rank, call.axes);
    });
  }
  SmallVector<const Message*> members;
  SmallVector<const void*> key;
  for (const Arrival& arrival : matching) {
    members.push_back(&message_of(arrival));
    key.insert(key.end(), {members.back()->instruction, members.back()->operand.identity()});
  }
  Outcome& outcome = outcomes_[key];
  if (outcome.results.empty()) {
    outcome.results = collective_results(members, device_);
    for (const Message* member : members) outcome.operands.push_back(member->operand);
  }
  for (size_t i = 0; i < matching.size(); ++i) {
    message_of(matching[i]).result = outcome.results[i];
    if (--pending_[matching[i].rank].unmatched == 0) released.push_back(matching[i].rank);
  }
}

}  // namespace shardcheck
