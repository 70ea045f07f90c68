#pragma once

#include "checker/values/recorded_tensors.hpp"

namespace shardcheck {

/// `held` under every simple placement of its unknown axes whose pieces make a whole of `shape`:
/// replicated or sharded, and then, if `may_be_partial`, summed or averaged.
std::vector<RecordedTensor> possible_placings(const RecordedTensor& held, const Shape& shape,
                                              bool may_be_partial);

}  // namespace shardcheck
