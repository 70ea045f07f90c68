#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

// A double of the CUDA runtime, cuBLAS and NCCL, as harsh as the hardware: device memory starts as
// NaN and cannot be touched by the host, and work runs only when its stream is asked about.
//
//   SHARDCHECK_DOUBLE_GPUS    how many it shows (128); with 0 there is no driver
//   SHARDCHECK_DOUBLE_MEMORY  the bytes of each
//   SHARDCHECK_DOUBLE_BLOCKS  the most in a grid, so that a small kernel's threads loop too
//   SHARDCHECK_DOUBLE_SKEW    the last places by which an approximate instruction is off (1)
//   SHARDCHECK_DOUBLE_WARNING what NCCL says last, when the fault `cuda_error` is planted
//   SHARDCHECK_PLANT          FAULT, or FAULT@RANK: see the uses of `planted`
namespace shardcheck::test_double {

/// What the hardware would punish. Thrown by queued work, it fails the device for good.
struct Violation {
  std::string what;
};

int64_t setting(const char* variable, int64_t otherwise);

/// Whether this rank is to show that fault.
bool planted(std::string_view fault);
int global_rank();
int chosen_gpu();

/// An error from the first Violation on.
cudaError_t health();

/// `work` is called until it says that it is done; only then may device memory be touched. On the
/// double's own clock it takes `seconds`, and starts no sooner than the host has queued it.
void enqueue(cudaStream_t stream, std::function<bool()> work, double seconds = 0);

/// Moves the host on, by the double's own clock.
void spend_host_time(double seconds);

/// For queued work: throws a Violation unless the bytes lie in one live allocation.
void require_device_memory(const void* start, int64_t bytes, const char* user);

}  // namespace shardcheck::test_double
