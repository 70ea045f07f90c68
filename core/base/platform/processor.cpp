#include "core/base/platform/processor.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace shardcheck {

#ifdef __x86_64__
// __builtin_cpu_supports would need a runtime library that the wheels' compiler lacks.
namespace {

struct CpuidLeaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

CpuidLeaf cpuid_leaf(unsigned number) {
  CpuidLeaf leaf;
  __get_cpuid_count(number, 0, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
  return leaf;
}

bool has_all_bits(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// Registers are of use only if the system saves them when it switches threads.
bool system_saves(unsigned registers) {
  if (!has_all_bits(cpuid_leaf(1).ecx, bit_OSXSAVE)) return false;
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return has_all_bits(saved, registers);
}

}  // namespace

bool has_avx2_and_fma() {
  constexpr unsigned xmm_and_ymm = 0x06;
  return system_saves(xmm_and_ymm) && has_all_bits(cpuid_leaf(1).ecx, bit_AVX | bit_FMA) &&
         has_all_bits(cpuid_leaf(7).ebx, bit_AVX2);
}

bool has_avx512() {
  constexpr unsigned masks_and_zmm = 0xe0;
  return has_avx2_and_fma() && system_saves(masks_and_zmm) &&
         has_all_bits(cpuid_leaf(7).ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW);
}
#else
bool has_avx2_and_fma() { return false; }
bool has_avx512() { return false; }
#endif

}  // namespace shardcheck
