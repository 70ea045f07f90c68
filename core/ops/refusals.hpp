#pragma once

#include <span>

#include "core/ops/scalar.hpp"

namespace shardcheck {

// Values that no device may compute with. Each function throws InputError.

void refuse_ids_out_of_range(std::span<const int64_t> ids, int64_t limit);

constexpr bool divides_integers(Function function) {
  const FunctionInfo info = function_info(function);
  return info.divides && !info.gives_reals;
}

void refuse_zero_divisors(std::span<const int64_t> divisors);

}  // namespace shardcheck
