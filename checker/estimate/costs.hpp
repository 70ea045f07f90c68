#pragma once

#include "checker/estimate/network.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// What issuing an instruction takes. A kernel or a bucket of several instructions has its whole
/// cost on the last of them.
struct Cost {
  double seconds = 0;  ///< On the device, or for a call on the network.
  bool is_launch = false;
  int origin = 0;  ///< Of the kernel or the call.
};

/// Whether an instruction is a call that travels in one bucket with the next.
bool shares_bucket_with_next(const Instruction& instruction);

/// For each instruction of one of `programs`.
///
/// Each op in a rank's list, such as `rms_norm` or `linear_grad`, is one kernel, unless a call cuts
/// it in two. It takes as long as its products do, or as long as reading its operands and writing
/// its results, whichever is longer.
std::vector<Cost> costs_of(const MeshProgram& programs, const Program& program,
                           const Hardware& hardware, Network& network);

}  // namespace shardcheck
