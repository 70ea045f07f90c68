// Part of loops.cpp, and so compiled once for each instruction set.
#pragma once

#include <Eigen/Core>
#include <cstring>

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
            multiply_block<true>(block, a.from(row, term), buffers);
          } else {
            pack<tile_rows>(buffers.left, a.from(row, term).transposed(), terms, block.rows);
            multiply_block<false>(block, a, buffers);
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
  static constexpr int64_t depth = 256;
  static constexpr int64_t block_rows = 16 * tile_rows;
  static constexpr int64_t block_columns = 1024 / sizeof(T);

  static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

  struct Buffers {
    Buffers() = default;
    Buffers(const Buffers&) = delete;
    Buffers& operator=(const Buffers&) = delete;
    ~Buffers() { Eigen::internal::aligned_free(right); }

    T* right = static_cast<T*>(
        Eigen::internal::aligned_malloc(sizeof(T) * depth * (block_columns + block_rows)));
    T* left = right + depth * block_columns;
  };

  struct Block : Product {
    Matrix<T> c;
  };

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
      for (; rows_done < rows; ++rows_done) {
        // The rows are too short, and too far apart, for the processor to see them coming.
        const T* ahead = from.from(least(rows_done + 8, rows - 1), 0).data;
        for (int64_t column = 0; column < columns; column += 64 / sizeof(T))
          prefetch_to_read(ahead + column);
        for (int64_t column = 0; column < whole_columns; column += run)
          std::memcpy(place(rows_done, column), from.from(rows_done, column).data, sizeof(T) * run);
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
  static void multiply_block(const Block& block, Matrix<const T> a, const Buffers& buffers) {
    for (int64_t row = 0; row < block.rows; row += tile_rows) {
      const int64_t rows = least(tile_rows, block.rows - row);
      const T* left[tile_rows];
      for (int i = 0; i < tile_rows; ++i) {
        left[i] = InPlace ? a.from(row + least(i, rows - 1), 0).data
                          : buffers.left + row * block.terms + i;
      }
      for (int64_t column = 0; column < block.columns; column += tile_columns) {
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
