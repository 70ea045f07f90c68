#include "core/ops/op.hpp"

#include "core/base/hash.hpp"
#include "core/tensor/half.hpp"

namespace shardcheck {

bool is_view(const Op& op) {
  return std::visit([]<class Primitive>(const Primitive&) { return op::View<Primitive>; }, op);
}

bool rounds(const Op& op, DType from, DType to) {
  if (!is_floating(to)) return false;
  if (const auto* map = std::get_if<op::Map>(&op); map && map->function == Function::copy)
    return epsilon(from) > 0 && epsilon(to) > epsilon(from);
  return std::visit([](const auto& primitive) { return primitive.rounds(); }, op);
}

size_t hash_of(const Op& op) {
  size_t hash = op.index();
  if (const auto* full = std::get_if<op::Full>(&op)) {
    // Adding zero turns -0, which compares equal, into +0.
    hash = mix_hash(mix_hash(hash, size_t(full->integer)), same_bits<uint64_t>(full->real + 0.0));
  }
  if (const auto* slice = std::get_if<op::Slice>(&op)) hash = mix_hash(hash, size_t(slice->start));
  if (const auto* random = std::get_if<op::Random>(&op)) hash = mix_hash(hash, random->key);
  return hash;
}

}  // namespace shardcheck
