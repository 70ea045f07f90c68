#include "core/base/platform/processor.hpp"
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
    if (has_avx512()) found.push_back(&loops_avx512);
    if (has_avx2_and_fma()) found.push_back(&loops_avx2);
#endif
    found.push_back(&loops_baseline);
    return found;
  }();
  return supported;
}

}  // namespace shardcheck
