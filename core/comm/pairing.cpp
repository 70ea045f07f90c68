#include "core/comm/pairing.hpp"

#include <algorithm>

namespace shardcheck {

bool Pairing::GroupState::has_all(const std::vector<Arrival>& arrivals) const {
  if (arrivals.size() < present) return false;
  if (present == has_departed.size()) return true;
  const auto is_present = [&](const Arrival& arrival) { return !has_departed[arrival.index]; };
  return size_t(std::ranges::count_if(arrivals, is_present)) == present;
}

Pairing::GroupState& Pairing::state_of(const Membership& member) {
  if (size_t(member.group) >= groups_.size()) groups_.resize(member.group + 1);
  GroupState& group = groups_[member.group];
  if (group.calls_made.empty()) {
    group.present = member.group_size;
    group.calls_made.resize(group.present);
    group.has_departed.resize(group.present);
  }
  return group;
}

int64_t Pairing::next_sequence(const Membership& member) {
  return ++state_of(member).calls_made[member.index];
}

std::span<Arrival> Pairing::arrive(const Membership& member, int64_t sequence,
                                   const Arrival& arrival) {
  GroupState& group = state_of(member);
  auto call = group.open.find(sequence);
  if (call == group.open.end() && spare_.empty()) {
    call = group.open.try_emplace(sequence).first;
  } else if (call == group.open.end()) {
    spare_.back().key() = sequence;
    spare_.back().mapped().clear();
    call = group.open.insert(std::move(spare_.back())).position;
    spare_.pop_back();
  }
  call->second.push_back(arrival);
  if (!group.has_all(call->second)) return {};
  return spare_.emplace_back(group.open.extract(call)).mapped();
}

std::vector<std::vector<Arrival>> Pairing::depart(const Membership& member) {
  GroupState& group = state_of(member);
  group.has_departed[member.index] = true;
  --group.present;
  std::vector<std::vector<Arrival>> released;
  for (auto call = group.open.begin(); call != group.open.end();) {
    if (group.has_all(call->second)) {
      released.push_back(std::move(call->second));
      call = group.open.erase(call);
    } else {
      ++call;
    }
  }
  return released;
}

std::optional<Disagreement> find_disagreement(std::span<const Arrival> calls) {
  // The count is last, so that it can be left out where the parts are checked instead.
  constexpr std::array order{CallTerm::kind, CallTerm::type,      CallTerm::op,
                             CallTerm::root, CallTerm::numbering, CallTerm::count};
  const bool has_own_parts =
      std::ranges::any_of(calls, [](const Arrival& call) { return call.terms->counts_may_differ; });
  const auto compared = std::span(order).first(order.size() - (has_own_parts ? 1 : 0));
  for (size_t i = 1; i < calls.size(); ++i) {
    if (calls[i].terms == calls[i - 1].terms) continue;
    if (const auto term = first_difference(*calls[0].terms, *calls[i].terms, compared))
      return Disagreement{.first = 0, .second = i, .term = *term};
  }
  const bool are_parts_known = std::ranges::none_of(
      calls, [](const Arrival& call) { return call.terms->has_sizes_from_data; });
  return has_own_parts && are_parts_known ? find_unequal_part(calls) : std::nullopt;
}

std::optional<Disagreement> find_unequal_part(std::span<const Arrival> calls) {
  const auto part = [&](size_t member, Shape CallTerms::*parts, size_t other) {
    const CallTerms& terms = *calls[member].terms;
    return (terms.*parts).empty() ? terms.count.value_or(0) / int64_t(calls.size())
                                  : (terms.*parts)[other];
  };
  for (size_t from = 0; from < calls.size(); ++from) {
    for (size_t to = 0; to < calls.size(); ++to) {
      if (part(from, &CallTerms::sent, to) != part(to, &CallTerms::received, from))
        return Disagreement{.first = from, .second = to, .in_parts = true};
    }
  }
  return std::nullopt;
}

}  // namespace shardcheck
