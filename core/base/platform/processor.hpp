#pragma once

namespace shardcheck {

// Whether this processor has the instructions that a set of vector loops is compiled for.
bool has_avx2_and_fma();
bool has_avx512();

}  // namespace shardcheck
