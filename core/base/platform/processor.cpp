#include "core/base/platform/processor.hpp"

namespace shardcheck {

#ifdef __x86_64__
bool has_avx2_and_fma() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

bool has_avx512() {
  return has_avx2_and_fma() && __builtin_cpu_supports("avx512f") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512bw");
}
#else
bool has_avx2_and_fma() { return false; }
bool has_avx512() { return false; }
#endif

}  // namespace shardcheck
