// Takes the place of real/cuda/launch.cu, and runs its PTX one thread at a time.
#include <algorithm>
#include <typeinfo>

#include "core/base/text.hpp"
#include "tests/real/double/machine.hpp"
#include "tests/real/double/ptx/accesses.hpp"
#include "tests/real/double/ptx/thread.hpp"

namespace shardcheck::test_double::ptx {

Thread thread;

namespace {

using real::gpu::Buffers;

template <class One>
const Entry& entry_of() {
  const std::string_view type = typeid(One).name();
  const auto entry =
      std::ranges::find_if(entries, [&](const Entry& one) { return type.ends_with(one.kernel); });
  if (entry == entries.end() || entry->most_threads < real::gpu::threads_in_block ||
      entry->parameter_sizes != std::array{sizeof(int64_t), sizeof(One), sizeof(Buffers)})
    throw Violation{text("the PTX has no kernel that fits {}", type)};
  return *entry;
}

// The mistakes that a kernel or its caller might make. Each changes what the threads are given, and
// some also what they are held to.
void plant_in_map(int64_t& count, Buffers& given, Buffers& allowed) {
  if (given.result.ndim != 1 || count < 4) return;
  const int64_t size = size_of(given.result.dtype);
  if (planted("stray_read")) ++count;
  if (planted("stray_write")) given.result.data += size;
  if (planted("misaligned")) ++given.result.data;
  if (planted("write_in_gap")) {
    allowed.result.sizes[0] /= 2;
    allowed.result.strides[0] *= 2;
  }
  if (planted("racing_writes")) given.result.strides[0] = 0;
  for (const auto& [fault, step] : {std::pair("early_read", 0), {"late_read", 1}}) {
    if (!planted(fault)) continue;
    given.a = given.result;
    (step == 0 ? given.a : given.result).data += size;
    count = 3;
  }
}

// The blocks run backwards and their threads forwards, so that no order can be relied on.
template <class One>
void run_grid(int64_t count, const One& kernel, Buffers given) {
  static const Entry& entry = entry_of<One>();
  static const int64_t most_blocks = setting("SHARDCHECK_DOUBLE_BLOCKS", INT64_MAX);
  Buffers allowed = given;
  if constexpr (std::is_same_v<One, real::gpu::Map>) plant_in_map(count, given, allowed);
  watch_accesses(allowed);
  thread.block_size = real::gpu::threads_in_block;
  thread.blocks = std::min(real::gpu::blocks_for(count), most_blocks);
  for (thread.block = thread.blocks; thread.block-- > 0;) {
    for (thread.index = 0; thread.index < thread.block_size; ++thread.index)
      entry.run(&count, &kernel, &given);
  }
}

}  // namespace
}  // namespace shardcheck::test_double::ptx

cudaError_t shardcheck::real::gpu::launch(cudaStream_t stream, int64_t count, const Kernel& kernel,
                                          const Buffers& buffers) {
  if (count <= 0) return cudaErrorInvalidConfiguration;
  test_double::enqueue(stream, [=] {
    std::visit([&](const auto& one) { test_double::ptx::run_grid(count, one, buffers); }, kernel);
    return true;
  });
  return test_double::health();
}
