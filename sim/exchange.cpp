#include "sim/exchange.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/program/call_log.hpp"
#include "sim/collectives.hpp"

namespace shardcheck {

void Exchange::begin_step() {
  ++step_;
  for (Pending& own : pending_) own.sized_calls.clear();
}

Ranks Exchange::make_calls(const Ranks& ranks, std::span<Executor> executors) {
  Ranks released;
  for (const int rank : ranks) {
    if (executors[rank].finished()) continue;
    Pending& own = pending_[rank];
    own.messages = at_location(origins_[executors[rank].next().origin].location,
                               [&] { return executors[rank].pending_calls(device_); });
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
    executors[rank].complete_calls(pending_[rank].messages, device_);
    pending_[rank].messages.clear();
  }
  return released;
}

Message& Exchange::message_of(const Arrival& arrival) {
  return pending_[arrival.rank].messages[arrival.call];
}

void Exchange::match_sizes(std::span<const Arrival> matching) {
  std::vector<CallTerms> terms;
  for (const Arrival& arrival : matching)
    terms.push_back(message_of(arrival).terms_with_parts(int(matching.size())));
  std::vector<Arrival> with_parts(matching.begin(), matching.end());
  for (size_t i = 0; i < terms.size(); ++i) with_parts[i].terms = &terms[i];
  if (const std::optional<Disagreement> pair = find_unequal_part(with_parts)) {
    const Message& receiving = message_of(matching[pair->second]);
    UnequalSizes unequal;
    unequal.sender = matching[pair->first].rank;
    unequal.receiver = matching[pair->second].rank;
    unequal.sent = terms[pair->first].sent[pair->second];
    unequal.expected = terms[pair->second].received[pair->first];
    const Origin& origin = origins_[receiving.instruction->origin];
    unequal.tensor = origin.tensor();
    unequal.step = step_;
    unequal.axes = receiving.call().axes;
    unequal.location = origin.location;
    throw UnequalSizes(unequal);
  }
  for (size_t i = 0; i < terms.size(); ++i) {
    terms[i].drop_equal_parts();
    if (message_of(matching[i]).sized) pending_[matching[i].rank].sized_calls.push_back(terms[i]);
  }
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
  const auto is_sized = [&](const Arrival& arrival) {
    return message_of(arrival).sized != nullptr;
  };
  if (std::ranges::any_of(matching, is_sized)) match_sizes(matching);
  SmallVector<const Message*> members;
  SmallVector<const void*> key;
  for (const Arrival& arrival : matching) {
    members.push_back(&message_of(arrival));
    key.insert(key.end(), {members.back()->instruction, members.back()->operand.identity()});
    if (is_sized(arrival)) key.push_back(members.back()->sized.get());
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
