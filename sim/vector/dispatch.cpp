#include "sim/vector/loops.hpp"

namespace shardcheck {

#ifdef SHARDCHECK_X86_LOOPS
// Each is loops.cpp, compiled with other flags.
extern const Loops loops_avx2;
extern const Loops loops_avx512;
#endif

const std::vector<const Loops*>& supported_loops() {
  static const std::vector<const Loops*> supported = [] {
    std::vector<const Loops*> found;
#ifdef SHARDCHECK_X86_LOOPS
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
        found.push_back(&loops_avx512);
      }
      found.push_back(&loops_avx2);
    }
#endif
    found.push_back(&loops_baseline);
    return found;
  }();
  return supported;
}

}  // namespace shardcheck
