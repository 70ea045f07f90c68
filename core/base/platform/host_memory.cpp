#include "core/base/platform/host_memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <string>

#include "core/base/platform/block_pool.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace shardcheck {
namespace {

#ifdef __GLIBC__
// By default each large block is mapped anew, and faulting its pages in costs more than most
// kernels. So all blocks come from the heap, which is never handed back and uses huge pages.
class Heap {
 public:
  Heap() {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    // Each time that the heap grows, the two ends of the new part are left with small pages.
    mallopt(M_TOP_PAD, int(std::clamp<int64_t>(available_host_memory() / 64, 16 << 20, 256 << 20)));
  }

  void note_growth() {
    char* const end = page_at_end();
    if (end == advised_.load(std::memory_order_relaxed)) return;
    if (char* const start = advised_.exchange(end); start < end)
      madvise(start, size_t(end - start), MADV_HUGEPAGE);
  }

#if __GLIBC_PREREQ(2, 33)
  static int64_t reusable_bytes() { return int64_t(mallinfo2().fordblks); }
#else
  // This count wraps at 4 GiB, which can only make it too small.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  static int64_t reusable_bytes() { return unsigned(mallinfo().fordblks); }
#pragma GCC diagnostic pop
#endif

 private:
  static char* page_at_end() {
    static const auto page = uintptr_t(sysconf(_SC_PAGE_SIZE));
    char* const end = static_cast<char*>(sbrk(0));
    return end - reinterpret_cast<uintptr_t>(end) % page;
  }

  std::atomic<char*> advised_ = page_at_end();
};
#else
struct Heap {
  void note_growth() {}
  static int64_t reusable_bytes() { return 0; }
};
#endif

}  // namespace

std::shared_ptr<std::byte> allocate_host(size_t bytes) {
  // Eigen adds up a small product in an order that depends on its operands' alignment.
  constexpr size_t alignment = 64;
#ifdef __SANITIZE_ADDRESS__
  return {static_cast<std::byte*>(::operator new(bytes, std::align_val_t(alignment))),
          [](std::byte* block) { ::operator delete(block, std::align_val_t(alignment)); }};
#else
  // Padding is much quicker than an aligned allocation, but would hide overruns from a sanitizer.
  static Heap heap;
  const size_t padded = bytes + alignment - 1;
  auto* const block = static_cast<std::byte*>(block_pool::take_block(padded));
  heap.note_growth();
  return {block + (alignment - reinterpret_cast<uintptr_t>(block) % alignment) % alignment,
          [block, padded](std::byte* /*aligned*/) { block_pool::return_block(block, padded); },
          block_pool::Allocator<std::byte>()};
#endif
}

int64_t available_host_memory() {
  int64_t least = int64_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGE_SIZE);
  std::ifstream machine("/proc/meminfo");
  for (std::string key; machine >> key;) {
    if (int64_t kibibytes = 0; key == "MemAvailable:" && machine >> kibibytes) {
      least = kibibytes * 1024 + Heap::reusable_bytes();
    }
  }
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(path) >> limit) least = std::min(least, limit);
  }
  for (const auto resource : {RLIMIT_DATA, RLIMIT_AS}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur < rlim_t(least)) {
      least = int64_t(limit.rlim_cur);
    }
  }
  return least;
}

}  // namespace shardcheck
