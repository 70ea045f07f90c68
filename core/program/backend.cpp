#include "core/program/backend.hpp"

#include "core/tensor/elements.hpp"

namespace shardcheck {

Tensor Data::piece(int source, const Region& region) {
  Tensor& piece = pieces_[{source, region}];
  if (!piece) piece = cut(sources_.at(source), region);
  return piece;
}

Tensor Data::cut(const Tensor& whole, const Region& region) { return take_region(whole, region); }

}  // namespace shardcheck
