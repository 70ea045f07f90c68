#include "sim/collectives.hpp"

#include <stdexcept>

namespace shardcheck {
namespace {

using Members = std::span<const Message* const>;

// Appends the links that merge these leaves in the order of `merged`, and gives their value.
int link_pairs(Chain& chain, Function merge, int leaves, int first, int count) {
  if (count == 1) return first;
  const int a = link_pairs(chain, merge, leaves, first, count / 2);
  const int b = link_pairs(chain, merge, leaves, first + count / 2, count - count / 2);
  chain.links.push_back({merge, {a, b, a}, first});
  return leaves + int(chain.links.size()) - 1;
}

// A half type is rounded after each pair, which a chain would not do.
bool merges_in_one_pass(Members members, const Device& device) {
  constexpr size_t most_members = 8;
  constexpr int64_t least_bytes = int64_t{64} << 10;
  const TensorType& type = members[0]->operand.type();
  return device.fuses() && members.size() > 2 && members.size() <= most_members &&
         type.bytes() >= least_bytes && type.dtype == arithmetic_type(type.dtype);
}

// The kernel ends with this call, so `device` must not be one that queues its work.
Tensor merged_in_one_pass(Members members, Device& device) {
  const TensorType& type = members[0]->operand.type();
  SmallVector<Tensor> leaves;
  for (const Message* member : members)
    leaves.push_back(device.reshape(member->operand, type.shape));
  Chain chain{type.dtype, type.shape};
  const int count = int(members.size());
  link_pairs(chain, collective_function(members[0]->call().op), count, 0, count);
  return device.compute_fused(fused::Map{std::move(chain)}, leaves, type);
}

// Pairwise, in a fixed order: rounding grows only with the logarithm of the group's size. Like
// NCCL, it sees flat buffers, so members' shapes may differ if their counts agree.
Tensor merged(Members members, Device& device) {
  if (members.size() == 1) return members[0]->operand;
  if (merges_in_one_pass(members, device)) return merged_in_one_pass(members, device);
  const Tensor first = merged(members.first(members.size() / 2), device);
  const Tensor second = merged(members.subspan(members.size() / 2), device);
  return device.combine(collective_function(members[0]->call().op), first,
                        device.reshape(second, first.shape()));
}

Tensor reduced(Members members, Device& device) {
  const Tensor total = merged(members, device);
  const bool averages = members[0]->call().op == Reduction::avg;
  return averages ? device.average(total, int(members.size())) : total;
}

Tensor part_for(const Message& sender, const Tensor& whole, int members, int receiver,
                Device& device) {
  const Call& call = sender.call();
  return device.take(whole, call.split_dim, {call.split_part(whole.shape(), members, receiver)});
}

template <class PartFrom>
Tensor joined(const Message& receiver, int members, Device& device, const PartFrom& part_from) {
  const Call& call = receiver.call();
  const Shape& shape = receiver.result_type->shape;
  SmallVector<Tensor> parts(members);
  for (int from = 0; from < members; ++from) {
    const int64_t length = call.concat_part(shape, members, from).length;
    parts[from] = device.reshape(part_from(from), with_dim(shape, call.concat_dim, length));
  }
  return device.compute(op::Concat{call.concat_dim}, parts, *receiver.result_type);
}

bool gathers_alike(const Message& a, const Message& b) {
  return *a.result_type == *b.result_type && a.call().concat_dim == b.call().concat_dim;
}

}  // namespace

SmallVector<Tensor> collective_results(Members members, Device& device) {
  using enum Collective;
  const Call& call = members[0]->call();
  const int count = int(members.size());
  const Tensor total = reduces(call.kind) ? reduced(members, device) : Tensor();
  SmallVector<Tensor> results;
  const auto result_for = [&](const Message& own, int index) {
    switch (call.kind) {
      case all_reduce: return Tensor(total);
      case reduce: return count == 1 || index == call.peer ? total : own.operand;
      case reduce_scatter:
        return part_for(own, device.reshape(total, own.operand.shape()), count, index, device);
      case all_gather:
        if (index > 0 && gathers_alike(own, *members[index - 1])) return results.back();
        return joined(own, count, device, [&](int from) { return members[from]->operand; });
      case all_to_all:
        return joined(own, count, device, [&](int from) {
          return part_for(*members[from], members[from]->operand, count, index, device);
        });
      case broadcast: return members[call.peer]->operand;
      case shift: return members[shift_peers(index, call.peer, count).from]->operand;
      case barrier:
        return index > 0 ? results[0] : device.compute(op::Full{}, {}, *own.result_type);
      case send:
      case recv: return members[0]->operand;
      case gather_to_root:
      case scatter_from_root:
      case other: break;
    }
    throw std::logic_error("a program has a kind of call that no spec can name");
  };
  for (int index = 0; index < count; ++index) {
    const Message& own = *members[index];
    results.push_back(device.reshape(result_for(own, index), own.result_type->shape));
  }
  return results;
}

}  // namespace shardcheck
