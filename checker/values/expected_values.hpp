#pragma once

#include "checker/values/comparer.hpp"
#include "compiler/compile.hpp"

namespace shardcheck {

/// Throws InputError if `expect.values` or `expect.tolerance` names no tensor.
void check_expected_names(const Spec& spec, const Compiled& compiled);

/// Holds the reference's first training step against `expect.values`. Each finding has its order.
std::vector<std::pair<int64_t, Finding>> check_expected_values(const Spec& spec,
                                                               const Compiled& compiled,
                                                               const std::vector<Tensor>& data,
                                                               const WholeTensors& reference);

}  // namespace shardcheck
