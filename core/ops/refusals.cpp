#include "core/ops/refusals.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace shardcheck {

void refuse_ids_out_of_range(std::span<const int64_t> ids, int64_t limit) {
  for (const int64_t id : ids) {
    if (id < 0 || id >= limit) {
      throw InputError(text(
          "the id or label {} is out of range: it must be at least 0 and below {}", id, limit));
    }
  }
}

void refuse_zero_divisors(std::span<const int64_t> divisors) {
  if (std::ranges::count(divisors, 0) > 0) throw InputError("an integer is divided by zero");
}

}  // namespace shardcheck
