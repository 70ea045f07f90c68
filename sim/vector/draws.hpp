// Part of loops.cpp, and so compiled once for each instruction set.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "core/ops/random.hpp"
#include "sim/vector/loops.hpp"

namespace shardcheck {
namespace {

// Each word of the blocks goes to an array of its own, which lets the loops below be vectorised.
struct Words {
  static constexpr int64_t most_blocks = 256;

  Words(uint64_t key, uint32_t step, uint64_t first_block, int64_t blocks) {
    int64_t i = 0;
#ifdef __AVX2__
    for (; i + 8 <= blocks; i += 8) draw_eight(key, step, first_block + i, i);
#endif
    for (; i < blocks; ++i) {
      const random::PhiloxWords drawn = random::block(key, step, first_block + i);
      for (int lane = 0; lane < 4; ++lane) word[lane][i] = drawn.word[lane];
    }
  }

#ifdef __AVX2__
  // `random::block`, with each word in the low half of a 64-bit lane, where AVX2 multiplies it.
  // The compiler packs the words together after each round, which takes four times as long.
  void draw_eight(uint64_t key, uint32_t step, uint64_t first_block, int64_t at) {
    const auto all = [](uint64_t value) { return _mm256_set1_epi64x(int64_t(value)); };
    const auto high = [](__m256i lanes) { return _mm256_srli_epi64(lanes, 32); };
    __m256i even_and_odd[2][4];
    for (int odd = 0; odd < 2; ++odd) {
      __m256i a = _mm256_add_epi64(all(first_block + odd), _mm256_setr_epi64x(0, 2, 4, 6));
      __m256i b = high(a);
      __m256i c = all(step);
      __m256i d = all(0);
#pragma GCC unroll 10
      for (uint32_t round = 0; round < philox4x32_rounds; ++round) {
        const __m256i of_a = _mm256_mul_epu32(a, all(PHILOX_M4x32_0));
        const __m256i of_c = _mm256_mul_epu32(c, all(PHILOX_M4x32_1));
        a = high(of_c) ^ b ^ all(uint32_t(key) + round * PHILOX_W32_0);
        c = high(of_a) ^ d ^ all(uint32_t(key >> 32) + round * PHILOX_W32_1);
        b = of_c;
        d = of_a;
      }
      even_and_odd[odd][0] = a;
      even_and_odd[odd][1] = b;
      even_and_odd[odd][2] = c;
      even_and_odd[odd][3] = d;
    }
    for (int lane = 0; lane < 4; ++lane) {
      const __m256i odd = _mm256_slli_epi64(even_and_odd[1][lane], 32);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(word[lane] + at),
                          _mm256_blend_epi32(even_and_odd[0][lane], odd, 0b10101010));
    }
  }
#endif

  uint32_t word[4][most_blocks];
};

void draw_uniform(double* draws, uint64_t key, uint32_t step, uint64_t first_block,
                  int64_t blocks) {
  const Words words(key, step, first_block, blocks);
  for (int64_t i = 0; i < blocks; ++i) {
    for (int lane = 0; lane < 4; ++lane) draws[4 * i + lane] = random::uniform(words.word[lane][i]);
  }
}

void draw_normal(double* draws, uint64_t key, uint32_t step, uint64_t first_block, int64_t blocks) {
  const Words words(key, step, first_block, blocks);
  for (int64_t i = 0; i < blocks; ++i) {
    const random::PhiloxWords drawn{
        {words.word[0][i], words.word[1][i], words.word[2][i], words.word[3][i]}};
    for (int lane = 0; lane < 4; ++lane) draws[4 * i + lane] = random::normal(drawn, lane);
  }
}

}  // namespace
}  // namespace shardcheck
