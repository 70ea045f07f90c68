#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/base/platform/portable.hpp"
#include "core/tensor/dtype.hpp"

namespace shardcheck {

template <class To, class From>
SHARDCHECK_SHARED To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// The two-byte types only store; arithmetic on them is done in float. Both round to nearest even.
struct BFloat16 {
  uint16_t bits;

  SHARDCHECK_SHARED float widen() const { return same_bits<float>(uint32_t(bits) << 16); }

  SHARDCHECK_SHARED static BFloat16 round(float value) {
    const auto wide = same_bits<uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFF) > 0x7F800000;
    return {uint16_t(is_nan ? 0x7FC0 : (wide + 0x7FFF + ((wide >> 16) & 1)) >> 16)};
  }
};

struct Float16 {
  uint16_t bits;

  SHARDCHECK_SHARED float widen() const {
    const uint32_t sign = uint32_t(bits & 0x8000) << 16;
    const uint32_t shifted = uint32_t(bits & 0x7FFF) << 13;
    if (shifted >= 0x0F800000) return same_bits<float>(sign | 0x7F800000 | shifted);
    // The product moves the exponent's bias from 15 to 127, and normalises subnormals.
    return same_bits<float>(sign | same_bits<uint32_t>(same_bits<float>(shifted) * 0x1p112F));
  }

  SHARDCHECK_SHARED static Float16 round(float value) {
    const uint32_t sign = (same_bits<uint32_t>(value) >> 16) & 0x8000;
    const uint32_t size = same_bits<uint32_t>(value) & 0x7FFFFFFF;
    if (size > 0x7F800000) return {uint16_t(sign | 0x7E00)};
    if (size >= 0x477FF000) return {uint16_t(sign | 0x7C00)};  // 65520 and up overflow.
    if (size < 0x38800000) {
      // Floats near 0.5 are 2^-24 apart, as the subnormals are, so the addition does the rounding.
      return {uint16_t(sign | (same_bits<uint32_t>(same_bits<float>(size) + 0.5F) - 0x3F000000))};
    }
    return {uint16_t(sign | ((size - 0x38000000 + 0xFFF + ((size >> 13) & 1)) >> 13))};
  }
};

template <class T>
constexpr bool is_half_type = std::is_same_v<T, BFloat16> || std::is_same_v<T, Float16>;

/// One element's cast. Booleans are `uint8_t`. A float that no int64 holds gives the lowest.
template <class To, class From>
SHARDCHECK_SHARED To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_half_type<From>) {
    return convert<To>(value.widen());
  } else if constexpr (is_half_type<To>) {
    return To::round(float(value));
  } else if constexpr (std::is_same_v<To, uint8_t>) {
    return value != 0 ? 1 : 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return value > From(-0x1p63) && value < From(0x1p63) ? To(value) : INT64_MIN;
  } else {
    return To(value);
  }
}

/// Calls `action(T{})` with the type in which `type` is stored.
template <class Action>
decltype(auto) with_stored_type(DType type, const Action& action) {
  switch (type) {
    case DType::float64: return action(double{});
    case DType::float32: return action(float{});
    case DType::bfloat16: return action(BFloat16{});
    case DType::float16: return action(Float16{});
    case DType::int64: return action(int64_t{});
    default: return action(uint8_t{});
  }
}

/// Calls `action(T{})` with double, float or int64_t: the type for arithmetic on `type`.
template <class Action>
decltype(auto) with_arithmetic_type(DType type, const Action& action) {
  switch (arithmetic_type(type)) {
    case DType::float64: return action(double{});
    case DType::float32: return action(float{});
    default: return action(int64_t{});
  }
}

}  // namespace shardcheck
