#pragma once

#include "checker/records/held_tensors.hpp"

namespace shardcheck {

/// `held` under every simple placement of its unknown axes whose pieces make a whole of `shape`:
/// replicated or sharded, and then, if `may_be_partial`, summed or averaged.
std::vector<HeldTensor> possible_placings(const HeldTensor& held, const Shape& shape,
                                          bool may_be_partial);

}  // namespace shardcheck
