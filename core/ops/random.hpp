#pragma once

#include <Random123/philox.h>

#include <cmath>
#include <cstdint>

#include "core/base/platform/portable.hpp"
#include "core/tensor/half.hpp"

// Random numbers as a pure function of a key, the training step and an element's index. One Philox
// block serves four neighbouring elements. Specs may pin values that depend on these bits, so they
// must never change: the logarithm and sine are spelled out in IEEE operations, and whatever
// includes this file is compiled without fused multiply-adds.
namespace shardcheck::random {

struct PhiloxWords {
  uint32_t word[4];  // NOLINT(modernize-avoid-c-arrays): std::array cannot be used on a GPU.
};

SHARDCHECK_SHARED PhiloxWords block(uint64_t key, uint32_t step, uint64_t block_index) {
  const philox4x32_ctr_t counter = {{uint32_t(block_index), uint32_t(block_index >> 32), step, 0}};
  const philox4x32_key_t words = {{uint32_t(key), uint32_t(key >> 32)}};
  const philox4x32_ctr_t drawn = philox4x32(counter, words);
  return {{drawn.v[0], drawn.v[1], drawn.v[2], drawn.v[3]}};
}

/// In [0, 1).
SHARDCHECK_SHARED double uniform(uint32_t word) { return double(word) * 0x1p-32; }

/// The Box-Muller radius, sqrt(-2 log u), for u in (0, 1].
SHARDCHECK_SHARED float radius(uint32_t word) {
  const float u = (float(int32_t(word >> 1)) + 0.5F) * 0x1p-31F;
  // u = m 2^e with m within a factor of sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m + 1)).
  const int32_t e = (same_bits<int32_t>(u) - 0x3F3504F3) >> 23;
  const auto m = same_bits<float>(same_bits<int32_t>(u) - e * 0x800000);
  const float z = (m - 1) / (m + 1);
  const float y = z * z;
  const float log_m = 2 * z * (1 + y * (1.F / 3 + y * (1.F / 5 + y * (1.F / 7 + y * (1.F / 9)))));
  return sqrtf(-2 * (float(e) * 0.69314718F + log_m));
}

/// sin(2 pi word / 2^32).
SHARDCHECK_SHARED float sine(uint32_t word) {
  const float half_turns = float(int32_t(word)) * 0x1p-31F;
  const float x = 3.14159265F * copysignf(0.5F - fabsf(fabsf(half_turns) - 0.5F), half_turns);
  const float y = x * x;
  const float tail = 1.F / 5040 - y * (1.F / 362880 - y * (1.F / 39916800));
  return x * (1 - y * (1.F / 6 - y * (1.F / 120 - y * tail)));
}

constexpr uint32_t quarter_turn = 0x40000000;

/// Element `lane` of a block of standard normals.
SHARDCHECK_SHARED float normal(const PhiloxWords& drawn, int lane) {
  const int pair = lane & 2;
  return radius(drawn.word[pair]) * sine(drawn.word[pair + 1] + (lane & 1) * quarter_turn);
}

}  // namespace shardcheck::random
