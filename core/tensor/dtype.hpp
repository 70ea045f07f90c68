#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace shardcheck {

enum class DType : uint8_t { float64, float32, bfloat16, float16, int64, boolean };

constexpr bool is_floating(DType type) { return type != DType::int64 && type != DType::boolean; }
constexpr bool is_half(DType type) { return type == DType::bfloat16 || type == DType::float16; }

constexpr int64_t size_of(DType type) {
  if (type == DType::boolean) return 1;
  if (is_half(type)) return 2;
  return type == DType::float32 ? 4 : 8;
}

/// The type in which arithmetic on `type` is done: float64, float32 or int64.
constexpr DType arithmetic_type(DType type) {
  if (is_half(type)) return DType::float32;
  return type == DType::boolean ? DType::int64 : type;
}

/// The gap between 1 and the next number; 0 for exact types.
double epsilon(DType type);

/// The type that holds both, as `torch.promote_types`.
DType promote(DType a, DType b);

std::string_view to_string(DType type);

/// Also reads PyTorch's spellings and the short ones: `torch.float32`, `bf16`, `half`.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace shardcheck
