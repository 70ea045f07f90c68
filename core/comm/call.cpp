#include "core/comm/call.hpp"

#include <array>
#include <numeric>

#include "core/base/text.hpp"
#include "core/mesh/placement.hpp"

namespace shardcheck {
namespace {

constexpr std::array<std::string_view, 10> collective_names{
    "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast",
    "reduce",     "shift",      "barrier",        "send",       "recv"};

Interval part_of(int64_t size, const Shape& sizes, int members, int index) {
  if (sizes.empty()) return chunk_of(size, members, index);
  return {std::accumulate(sizes.begin(), sizes.begin() + index, int64_t{0}), sizes[index]};
}

// The elements in each member's part; nothing if all parts are equal.
Shape unequal_counts(const Shape& shape, int dim, const Shape& sizes, int members) {
  if (sizes.empty() && shape[dim] % members == 0) return {};
  const int64_t row = element_count(with_dim(shape, dim, 1));
  Shape counts(members);
  for (int i = 0; i < members; ++i) {
    counts[i] = row * (sizes.empty() ? chunk_of(shape[dim], members, i).length : sizes[i]);
  }
  return counts;
}

}  // namespace

std::string_view to_string(Collective kind) { return collective_names.at(size_t(kind)); }

std::optional<Collective> parse_collective(std::string_view name) {
  for (size_t i = 0; i < collective_names.size(); ++i) {
    if (collective_names[i] == name) return Collective(i);
  }
  return std::nullopt;
}

int Call::group_size(const Mesh& mesh) const {
  return among.empty() ? mesh.group_size(axes) : int(among.size());
}

std::vector<int> Call::members(const Mesh& mesh, int rank) const {
  if (among.empty()) return mesh.group(rank, axes);
  std::vector<int> ranks = among;
  for (int& member : ranks) member = mesh.member(rank, axes, member);
  return ranks;
}

Interval Call::split_part(const Shape& operand, int members, int index) const {
  return part_of(operand[split_dim], split_sizes, members, index);
}

Interval Call::concat_part(const Shape& result, int members, int index) const {
  return part_of(result[concat_dim], concat_sizes, members, index);
}

Signature signature_of(const Call& call, const TensorType& operand, const TensorType& result,
                       const Mesh& mesh) {
  using enum Collective;
  Signature signature{call.kind, result.dtype};
  signature.count = call.kind == barrier ? 0 : (call.kind == all_gather ? result : operand).count();
  signature.common_count = signature.count;
  if (reduces(call.kind)) signature.op = call.op;
  if (call.kind == broadcast || call.kind == reduce || call.kind == shift) {
    signature.root = call.peer;
  }
  if (is_transfer(call.kind)) return signature;
  for (const int axis : call.axes) {
    if (mesh.size(axis) > 1) signature.numbering.push_back(axis);
  }
  const int members = call.group_size(mesh);
  if (call.kind == all_to_all && !call.written) {
    signature.common_count =
        element_count(with_dim(operand.shape, call.concat_dim, result.shape[call.concat_dim]));
  }
  if (!call.written) return signature;
  if (call.kind == all_to_all || call.kind == reduce_scatter) {
    signature.sent = unequal_counts(operand.shape, call.split_dim, call.split_sizes, members);
  }
  if (call.kind == all_to_all || call.kind == all_gather) {
    signature.received = unequal_counts(result.shape, call.concat_dim, call.concat_sizes, members);
  }
  if (call.kind == all_to_all && signature.sent.empty() != signature.received.empty()) {
    // One side is unequal, so the members must be checked pair by pair: spell out the other.
    if (signature.sent.empty()) signature.sent.assign(members, operand.count() / members);
    if (signature.received.empty()) signature.received.assign(members, result.count() / members);
  }
  return signature;
}

std::string to_string(const Signature& signature) {
  using enum Collective;
  if (signature.kind == barrier) return "barrier";
  std::string words = text("{} of {} {}", signature.kind, signature.count, signature.dtype);
  if (signature.kind == all_gather) words += " in all";
  if (reduces(signature.kind)) words += text(", op={}", signature.op);
  if (signature.kind == shift) words += text(", by={}", signature.root);
  if (signature.kind == broadcast || signature.kind == reduce) {
    words += text(", root={}", signature.root);
  }
  return words;
}

double bytes_sent(const Signature& signature, int members) {
  using enum Collective;
  const auto bytes = double(signature.bytes());
  if (members == 1 || signature.kind == recv) return 0;
  switch (signature.kind) {
    case all_reduce: return 2 * bytes * (members - 1) / members;
    case all_gather:
    case reduce_scatter:
    case all_to_all: return bytes * (members - 1) / members;
    default: return bytes;
  }
}

}  // namespace shardcheck
