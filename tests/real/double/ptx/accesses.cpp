#include "tests/real/double/ptx/accesses.hpp"

#include <algorithm>

#include "core/base/text.hpp"
#include "tests/real/double/machine.hpp"
#include "tests/real/double/ptx/thread.hpp"

namespace shardcheck::test_double::ptx {
namespace {

constexpr int32_t nobody = -1;
constexpr int32_t several = -2;

// A place from the result's first element to its last. A strided result has gaps.
struct Cell {
  bool is_element = false;
  int32_t writer = nobody;
  int32_t reader = nobody;
};

// No race needs watching beyond the result, as nothing else may be written.
struct Watch {
  Range result;
  std::array<Range, 3> operands;
  int cell_shift = 0;
  std::vector<Cell> cells;
} watch;

Range range_of(const real::gpu::View& view) {
  if (!view.data) return {};
  int64_t last = 0;
  for (int dim = 0; dim < view.ndim; ++dim) last += (view.sizes[dim] - 1) * view.strides[dim];
  const int64_t bytes = (last + 1) * size_of(view.dtype);
  require_device_memory(view.data, bytes, "a kernel");
  return {Word(view.data), Word(bytes)};
}

void mark_elements(const real::gpu::View& view, int dims, int64_t start) {
  if (dims == 0) {
    watch.cells[start].is_element = true;
    return;
  }
  for (int64_t i = 0; i < view.sizes[dims - 1]; ++i)
    mark_elements(view, dims - 1, start + i * view.strides[dims - 1]);
}

int32_t own_number() { return int32_t(thread.block * thread.block_size + thread.index); }

[[noreturn]] void refuse_access(const char* what) {
  throw Violation{text("thread {} of a kernel {}", own_number(), what)};
}

void require_aligned(Word at, Word bytes) {
  if ((at & (bytes - 1)) != 0) refuse_access("uses an address that is not aligned");
}

std::span<Cell> cells_at(Word at, Word bytes) {
  const Word first = (at - watch.result.start) >> watch.cell_shift;
  const Word last = (at + bytes - 1 - watch.result.start) >> watch.cell_shift;
  return {&watch.cells[first], last - first + 1};
}

bool is_another(int32_t user) { return user != nobody && user != own_number(); }

}  // namespace

void watch_accesses(const real::gpu::Buffers& buffers) {
  watch.result = range_of(buffers.result);
  watch.operands = {range_of(buffers.a), range_of(buffers.b), range_of(buffers.c)};
  watch.cell_shift = std::countr_zero(Word(size_of(buffers.result.dtype)));
  watch.cells.assign(watch.result.bytes >> watch.cell_shift, {});
  if (!watch.cells.empty()) mark_elements(buffers.result, buffers.result.ndim, 0);
}

void read_global(Word at, Word bytes) {
  require_aligned(at, bytes);
  if (watch.result.holds(at, bytes)) {
    for (Cell& cell : cells_at(at, bytes)) {
      if (is_another(cell.writer)) refuse_access("races: it reads what another writes");
      cell.reader = is_another(cell.reader) ? several : own_number();
    }
    return;
  }
  const auto holds = [&](const Range& range) { return range.holds(at, bytes); };
  if (!std::ranges::any_of(watch.operands, holds) && !std::ranges::any_of(tables, holds))
    refuse_access("reads outside its operands");
}

void write_global(Word at, Word bytes) {
  require_aligned(at, bytes);
  if (!watch.result.holds(at, bytes)) refuse_access("writes outside its result");
  for (Cell& cell : cells_at(at, bytes)) {
    if (!cell.is_element) refuse_access("writes between the elements of its result");
    if (is_another(cell.writer)) refuse_access("races: it writes what another writes");
    if (is_another(cell.reader)) refuse_access("races: it writes what another reads");
    cell.writer = own_number();
  }
}

void touch_local(Word at, Word bytes, Word depot, Word depot_bytes) {
  require_aligned(at, bytes);
  if (!Range{depot, depot_bytes}.holds(at, bytes)) refuse_access("overruns its local memory");
}

}  // namespace shardcheck::test_double::ptx
