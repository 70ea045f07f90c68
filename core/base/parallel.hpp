#pragma once

#include <cstdint>

#include "core/base/function_ref.hpp"

namespace shardcheck {

/// Sets how many threads `parallel_for` uses; 0 means one for each core that the process may use.
void set_thread_count(int threads);
int thread_count();

/// How many threads would share a `parallel_for` that began here.
int threads_at_hand();

/// Calls `task(i)` for each i below `count`, on all threads. Inside a task it is a plain loop.
/// If tasks throw, the exception of the lowest `i` is rethrown.
void parallel_for(int64_t count, FunctionRef<void(int64_t)> task);

/// The same for large jobs of unequal size: threads that find none left help with the loops of the
/// rest.
void parallel_jobs(int64_t count, FunctionRef<void(int64_t)> job);

/// Calls `task(begin, end)` on ranges of `grain` indices. The ranges do not depend on the number of
/// threads, so neither does rounding.
void parallel_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task);

}  // namespace shardcheck
