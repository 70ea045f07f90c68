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

/// The one-byte types, which round to nearest even as well. As in PyTorch, the one that has no
/// infinity gives its largest number for anything greater.
template <int mantissa_bits, bool has_infinity>
struct Float8 {
  static constexpr int dropped_bits = 23 - mantissa_bits;
  static constexpr uint32_t bias = (1 << (6 - mantissa_bits)) - 1;
  static constexpr uint32_t nan = 0x7F;
  static constexpr uint32_t greatest = has_infinity ? 0x7C : 0x7E;

  uint8_t bits;

  SHARDCHECK_SHARED float widen() const {
    const uint32_t sign = uint32_t(bits & 0x80) << 24;
    const uint32_t size = bits & 0x7F;
    if (size > greatest) return same_bits<float>(sign | 0x7FC00000);
    if (has_infinity && size == greatest) return same_bits<float>(sign | 0x7F800000);
    const float value =
        same_bits<float>(size << dropped_bits) * same_bits<float>((254 - bias) << 23);
    return same_bits<float>(sign | same_bits<uint32_t>(value));
  }

  SHARDCHECK_SHARED static Float8 round(float value) {
    const uint32_t sign = (same_bits<uint32_t>(value) >> 24) & 0x80;
    const uint32_t size = same_bits<uint32_t>(value) & 0x7FFFFFFF;
    if (size > 0x7F800000) return {uint8_t(sign | nan)};
    if (size < (128 - bias) << 23) {
      // Floats near this one are as far apart as the subnormals, so the addition does the rounding.
      constexpr uint32_t base = (151 - bias - mantissa_bits) << 23;
      const float sum = same_bits<float>(size) + same_bits<float>(base);
      return {uint8_t(sign | (same_bits<uint32_t>(sum) - base))};
    }
    const uint32_t half = (1 << (dropped_bits - 1)) - 1 + ((size >> dropped_bits) & 1);
    const uint32_t rounded = (size - ((127 - bias) << 23) + half) >> dropped_bits;
    return {uint8_t(sign | (rounded < greatest ? rounded : greatest))};
  }
};

using Float8E4M3 = Float8<3, false>;
using Float8E5M2 = Float8<2, true>;

/// Whether T is one of the types above, which only store.
template <class T>
constexpr bool is_narrow_float = std::is_class_v<T>;

/// One element's cast. Booleans are `uint8_t`. A float that no int64 holds gives the lowest.
template <class To, class From>
SHARDCHECK_SHARED To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_narrow_float<From>) {
    return convert<To>(value.widen());
  } else if constexpr (is_narrow_float<To>) {
    return To::round(float(value));
  } else if constexpr (std::is_same_v<To, uint8_t>) {
    return value != 0 ? 1 : 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return value > From(-0x1p63) && value < From(0x1p63) ? To(int64_t(value)) : To(INT64_MIN);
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
    case DType::int32: return action(int32_t{});
    case DType::float8_e4m3fn: return action(Float8E4M3{});
    case DType::float8_e5m2: return action(Float8E5M2{});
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
