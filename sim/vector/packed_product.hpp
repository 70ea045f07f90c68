// Part of loops.cpp, and so compiled once for each instruction set.
#pragma once

#include <Eigen/Core>
#include <cstring>

#include "core/base/parallel.hpp"
#include "sim/vector/loops.hpp"

namespace shardcheck {
namespace {

// Eigen 3.4 multiplies into twelve vector registers, however many there are, and packs both
// operands. This product, on Eigen's packets, fills the registers and packs less: see
// docs/performance.md. An element's terms are added in the same order wherever in `c` it lies.
template <class T>
class PackedProduct {
 public:
  static void multiply(Matrix<T> c, Matrix<const T> a, Matrix<const T> b, Product product) {
    thread_local const Buffers buffers;
    const int64_t block_columns = columns_in_cache();
    for (int64_t column = 0; column < product.columns; column += block_columns) {
      const int64_t columns = least(block_columns, product.columns - column);
      for (int64_t term = 0; term < product.terms; term += depth) {
        const int64_t terms = least(depth, product.terms - term);
        pack<tile_columns>(buffers.right, b.from(term, column), terms, columns);
        for (int64_t row = 0; row < product.rows; row += block_rows) {
          const Block block{
              {least(block_rows, product.rows - row), columns, terms, product.adds || term > 0},
              c.from(row, column)};
          if (a.row_major) {
            multiply_block<true>(block, a.from(row, term), product.rows - row, buffers);
          } else {
            pack<tile_rows>(buffers.left, a.from(row, term).transposed(), terms, block.rows);
            multiply_block<false>(block, a, product.rows - row, buffers);
          }
        }
      }
    }
  }

 private:
  // NOLINTNEXTLINE(readability-redundant-typename): clang 14 needs it.
  using Packet = typename Eigen::internal::packet_traits<T>::type;
  static constexpr int width = sizeof(Packet) / sizeof(T);
  static constexpr int tile_rows = 6;
  static constexpr int tile_packets = sizeof(Packet) == 64 ? 4 : 2;
  static constexpr int tile_columns = tile_packets * width;
  static constexpr int64_t line = 64 / sizeof(T);
  static constexpr bool is_wide = tile_packets > 2;
  static constexpr int64_t depth = is_wide ? 256 : 512;
  static constexpr int64_t block_rows = 16 * tile_rows;
  static constexpr int64_t most_block_columns = 512;

  static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

  // The wider the block of `b`, the less often `a` is read. The narrow tile can be fed from this
  // thread's share of the level 3 cache. The wide one reads twice as fast, and needs level 2.
  static int64_t columns_in_cache() {
    constexpr int64_t in_level_2 = (256 << 10) / (depth * sizeof(T));
    const int64_t room = is_wide ? 0 : Eigen::l3CacheSize() / thread_count() / 3;
    const int64_t more = room / int64_t(depth * sizeof(T)) / in_level_2 * in_level_2;
    return more == 0 ? in_level_2 : least(more, most_block_columns);
  }

  struct Buffers {
    Buffers() = default;
    Buffers(const Buffers&) = delete;
    Buffers& operator=(const Buffers&) = delete;
    ~Buffers() { Eigen::internal::aligned_free(right); }

    T* right = static_cast<T*>(
        Eigen::internal::aligned_malloc(sizeof(T) * depth * (most_block_columns + block_rows)));
    T* left = right + depth * most_block_columns;
  };

  struct Block : Product {
    Matrix<T> c;
  };

  template <int Length>
  static void copy(T* into, const T* from) {
    if constexpr (Length == width)
      Eigen::internal::pstoreu(into, Eigen::internal::ploadu<Packet>(from));
    else
      std::memcpy(into, from, sizeof(T) * Length);
  }

  // Lays `from` out as panels of `Width` columns, each row after row. Zeros fill the last run.
  template <int Width>
  static void pack(T* panels, Matrix<const T> from, int64_t rows, int64_t columns) {
    constexpr int run = Width % width == 0 ? width : Width;
    const auto place = [&](int64_t row, int64_t column) {
      return panels + column / Width * Width * rows + row * Width + column % Width;
    };
    const int64_t whole_columns = columns / run * run;
    int64_t rows_done = 0;
    if (from.row_major) {
      // The panels lie a power of two apart, so writing a little to each would thrash the cache.
      constexpr int band = 8;
      for (; rows_done + band <= rows; rows_done += band) {
        // The rows are too short, and too far apart, for the processor to see them coming.
        const T* ahead = from.from(least(rows_done + band, rows - band), 0).data;
        const T* source = from.from(rows_done, 0).data;
        for (int64_t column = 0; column < whole_columns; column += run) {
          T* into = place(rows_done, column);
#pragma GCC unroll 8
          for (int64_t i = 0; i < band; ++i) {
            prefetch_to_read(ahead + i * from.stride + column);
            copy<run>(into + i * Width, source + i * from.stride + column);
          }
        }
      }
    } else if constexpr (run == width) {
      rows_done = rows / width * width;
      for (int64_t column = 0; column < whole_columns; column += width) {
        for (int64_t row = 0; row < rows_done; row += width) {
          Eigen::internal::PacketBlock<Packet> square;
          for (int i = 0; i < width; ++i)
            square.packet[i] = Eigen::internal::ploadu<Packet>(from.from(row, column + i).data);
          Eigen::internal::ptranspose(square);
          for (int i = 0; i < width; ++i)
            Eigen::internal::pstoreu(place(row + i, column), square.packet[i]);
        }
      }
    }
    for (int64_t first = 0; first < columns; first += run) {
      for (int64_t row = first < whole_columns ? rows_done : 0; row < rows; ++row) {
        T* into = place(row, first);
        for (int i = 0; i < run; ++i) into[i] = 0;
        for (int i = 0; i < least(run, columns - first); ++i)
          into[i] = *from.from(row, first + i).data;
      }
    }
  }

  // Rows of `a` that lie in order are read where they are.
  template <bool InPlace>
  static void multiply_block(const Block& block, Matrix<const T> a, int64_t rows_left,
                             const Buffers& buffers) {
    const int64_t terms_ahead = (block.terms * tile_columns + block.columns - 1) / block.columns;
    for (int64_t row = 0; row < block.rows; row += tile_rows) {
      const int64_t rows = least(tile_rows, block.rows - row);
      const T* left[tile_rows];
      for (int i = 0; i < tile_rows; ++i) {
        left[i] = InPlace ? a.from(row + least(i, rows - 1), 0).data
                          : buffers.left + row * block.terms + i;
      }
      int64_t fetched = InPlace && row + 2 * tile_rows <= rows_left ? 0 : block.terms;
      for (int64_t column = 0, due = 0; column < block.columns; column += tile_columns) {
        // Each tile asks for its share of the rows that come next.
        for (due = least(due + terms_ahead, block.terms); fetched < due; fetched += line) {
          for (const T* own : left) prefetch_to_read(own + tile_rows * a.stride + fetched);
        }
        const Block tile{
            {rows, least(tile_columns, block.columns - column), block.terms, block.adds},
            block.c.from(row, column)};
        multiply_tile<InPlace ? 1 : tile_rows, tile_packets>(tile, left,
                                                             buffers.right + column * block.terms);
      }
    }
  }

  // Inlined, it shares the registers with its callers, and reloads the rows' addresses each term.
  template <int Step, int Packets>
  SHARDCHECK_NEVER_INLINE static void multiply_tile(const Block& tile, const T* const* left,
                                                    const T* right) {
    using namespace Eigen::internal;
    if constexpr (Packets > 1) {
      if (tile.columns <= int64_t{Packets - 1} * width)
        return multiply_tile<Step, Packets - 1>(tile, left, right);
    }
    Packet sums[tile_rows][Packets];
#pragma GCC unroll 8
    for (int i = 0; i < tile_rows; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < Packets; ++j) {
        sums[i][j] = pset1<Packet>(T(0));
        prefetch_to_write(tile.c.data + least(i, tile.rows - 1) * tile.c.stride + j * width);
      }
    }
#pragma GCC unroll 4
    for (int64_t term = 0; term < tile.terms; ++term, right += tile_columns) {
      Packet across[Packets];
#pragma GCC unroll 8
      for (int j = 0; j < Packets; ++j) across[j] = pload<Packet>(right + j * width);
#pragma GCC unroll 8
      for (int i = 0; i < tile_rows; ++i) {
        const Packet down = pset1<Packet>(left[i][term * Step]);
#pragma GCC unroll 8
        for (int j = 0; j < Packets; ++j) sums[i][j] = pmadd(down, across[j], sums[i][j]);
      }
    }
    const bool is_whole = tile.rows == tile_rows && tile.columns == Packets * width;
    T spare[tile_rows][Packets * width];
#pragma GCC unroll 8
    for (int i = 0; i < tile_rows; ++i) {
      T* into = is_whole ? tile.c.data + i * tile.c.stride : spare[i];
#pragma GCC unroll 8
      for (int j = 0; j < Packets; ++j) {
        const Packet sum = sums[i][j];
        pstoreu(into + j * width,
                is_whole && tile.adds ? padd(ploadu<Packet>(into + j * width), sum) : sum);
      }
    }
    for (int64_t i = 0; !is_whole && i < tile.rows; ++i) {
      T* into = tile.c.data + i * tile.c.stride;
      for (int64_t j = 0; j < tile.columns; ++j)
        into[j] = tile.adds ? into[j] + spare[i][j] : spare[i][j];
    }
  }
};

}  // namespace
}  // namespace shardcheck
