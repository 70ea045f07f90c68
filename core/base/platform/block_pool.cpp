#include "core/base/platform/block_pool.hpp"

#include <array>
#include <new>
#include <utility>

namespace shardcheck::block_pool {
namespace {

constexpr size_t largest_block = size_t{64} << 10;

// A kept block serves only its own size, so the rest go back to the heap, which can merge them.
constexpr size_t most_bytes_kept = size_t{16} << 20;

struct SizeClass {
  size_t index;
  size_t bytes;
};

constexpr SizeClass class_of(size_t bytes) {
  constexpr size_t fine_step = 8;
  constexpr size_t coarse_step = 128;
  constexpr size_t last_fine = 1024;
  const size_t step = bytes <= last_fine ? fine_step : coarse_step;
  const size_t steps = (bytes + step - 1) / step;
  return {(bytes <= last_fine ? 0 : last_fine / fine_step) + steps, steps * step};
}

struct Kept {
  Kept* next;
};

// It has no destructor, since static objects return blocks after the thread's own have ended.
struct Shelves {
  std::array<Kept*, class_of(largest_block).index + 1> first;
  size_t room;
  bool is_opened;
};

thread_local Shelves shelves;

struct Emptier {
  ~Emptier() {
    shelves.room = 0;
    for (Kept*& first : shelves.first) {
      while (first) ::operator delete(std::exchange(first, first->next));
    }
  }
};

[[gnu::noinline]] void* take_from_heap(size_t bytes) {
  if (!std::exchange(shelves.is_opened, true)) {
    thread_local const Emptier at_end_of_thread;
    shelves.room = most_bytes_kept;
  }
  return ::operator new(bytes);
}

bool is_recycled(size_t bytes) { return bytes > 0 && bytes <= largest_block; }

}  // namespace

void* take_block(size_t bytes) {
  if (!is_recycled(bytes)) return ::operator new(bytes);
  const SizeClass size = class_of(bytes);
  Kept*& first = shelves.first[size.index];
  if (!first) return take_from_heap(size.bytes);
  shelves.room += size.bytes;
  return std::exchange(first, first->next);
}

void return_block(void* block, size_t bytes) noexcept {
  const SizeClass size = class_of(bytes);
  if (!is_recycled(bytes) || size.bytes > shelves.room) return ::operator delete(block);
  shelves.room -= size.bytes;
  shelves.first[size.index] = new (block) Kept{shelves.first[size.index]};
}

}  // namespace shardcheck::block_pool
