#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace shardcheck {

enum class DType : uint8_t {
  float64,
  float32,
  bfloat16,
  float16,
  int64,
  boolean,
  int32,
  float8_e4m3fn,
  float8_e5m2
};

constexpr bool is_integer(DType type) { return type == DType::int64 || type == DType::int32; }
constexpr bool is_floating(DType type) { return !is_integer(type) && type != DType::boolean; }
constexpr bool is_half(DType type) { return type == DType::bfloat16 || type == DType::float16; }
constexpr bool is_float8(DType type) {
  return type == DType::float8_e4m3fn || type == DType::float8_e5m2;
}

constexpr int64_t size_of(DType type) {
  if (type == DType::boolean || is_float8(type)) return 1;
  if (is_half(type)) return 2;
  return type == DType::float32 || type == DType::int32 ? 4 : 8;
}

/// The type in which arithmetic on `type` is done: float64, float32 or int64.
constexpr DType arithmetic_type(DType type) {
  if (is_half(type) || is_float8(type)) return DType::float32;
  return is_floating(type) ? type : DType::int64;
}

/// The gap between 1 and the next number; 0 for exact types. The 8-bit types count as exact: only a
/// cast rounds to them, and the reference makes the same cast, so no bound has to allow for it.
double epsilon(DType type);

/// The type that holds both, as `torch.promote_types`.
DType promote(DType a, DType b);

std::string_view to_string(DType type);

/// Also reads PyTorch's spellings and the short ones: `torch.float32`, `bf16`, `half`.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace shardcheck
