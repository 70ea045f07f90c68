// Part of loops.cpp, and so compiled once for each instruction set.
#pragma once

#include "core/base/platform/word_lanes.hpp"
#include "core/ops/random.hpp"
#include "sim/vector/loops.hpp"

namespace shardcheck {
namespace {

#ifdef SHARDCHECK_HAS_WORD_LANES
struct FourBlocks {
  WordLanes word[4];
};

// As `random::block`. A compiler vectorises that too, but spends most of the time on packing the
// words together again after each round.
SHARDCHECK_ALWAYS_INLINE inline FourBlocks every_second_block(uint64_t key, uint32_t step,
                                                              uint64_t first_block) {
  WordLanes a = WordLanes::by_twos(first_block);
  WordLanes b = a.high_halves();
  WordLanes c = WordLanes::all(step);
  WordLanes d = WordLanes::all(0);
#pragma GCC unroll 10
  for (uint32_t round = 0; round < philox4x32_rounds; ++round) {
    const WordLanes of_a = a.times(PHILOX_M4x32_0);
    const WordLanes of_c = c.times(PHILOX_M4x32_1);
    a = of_c.high_halves() ^ b ^ WordLanes::all(uint32_t(key) + round * PHILOX_W32_0);
    c = of_a.high_halves() ^ d ^ WordLanes::all(uint32_t(key >> 32) + round * PHILOX_W32_1);
    b = of_c;
    d = of_a;
  }
  return {{a, b, c, d}};
}
#endif

// Each word of the blocks goes to an array of its own, which lets the loops below be vectorised.
struct Words {
  static constexpr int64_t most_blocks = 256;

  Words(uint64_t key, uint32_t step, uint64_t first_block, int64_t blocks) {
    int64_t i = 0;
#ifdef SHARDCHECK_HAS_WORD_LANES
    for (; i + 8 <= blocks; i += 8) {
      const FourBlocks even = every_second_block(key, step, first_block + i);
      const FourBlocks odd = every_second_block(key, step, first_block + i + 1);
      for (int lane = 0; lane < 4; ++lane)
        even.word[lane].store_with(odd.word[lane], word[lane] + i);
    }
#endif
    for (; i < blocks; ++i) {
      const random::PhiloxWords drawn = random::block(key, step, first_block + i);
      for (int lane = 0; lane < 4; ++lane) word[lane][i] = drawn.word[lane];
    }
  }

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
