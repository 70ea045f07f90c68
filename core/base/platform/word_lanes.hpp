#pragma once

#ifdef __AVX2__
#define SHARDCHECK_HAS_WORD_LANES

#include <immintrin.h>

#include <cstdint>

#include "core/base/platform/portable.hpp"

namespace shardcheck {

/// Four 32-bit words, each in the low half of a 64-bit lane, where AVX2 multiplies it.
struct WordLanes {
  __m256i lanes;

  SHARDCHECK_ALWAYS_INLINE static WordLanes all(uint32_t word) {
    return {_mm256_set1_epi64x(word)};
  }

  /// Whole lanes: `first`, and every second number after it.
  SHARDCHECK_ALWAYS_INLINE static WordLanes by_twos(uint64_t first) {
    return {_mm256_add_epi64(_mm256_set1_epi64x(int64_t(first)), _mm256_setr_epi64x(0, 2, 4, 6))};
  }

  /// Each product fills its lane.
  SHARDCHECK_ALWAYS_INLINE WordLanes times(uint32_t factor) const {
    return {_mm256_mul_epu32(lanes, all(factor).lanes)};
  }

  SHARDCHECK_ALWAYS_INLINE WordLanes high_halves() const { return {_mm256_srli_epi64(lanes, 32)}; }

  SHARDCHECK_ALWAYS_INLINE WordLanes operator^(WordLanes other) const {
    return {_mm256_xor_si256(lanes, other.lanes)};
  }

  /// Eight words, of which these are the even ones.
  SHARDCHECK_ALWAYS_INLINE void store_with(WordLanes odd, uint32_t* into) const {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(into),
                        _mm256_blend_epi32(lanes, _mm256_slli_epi64(odd.lanes, 32), 0b10101010));
  }
};

}  // namespace shardcheck

#endif
