#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <variant>

#ifdef __CUDACC__
#define R123_CUDA_DEVICE __host__ __device__
#endif

#include "core/ops/random.hpp"
#include "core/ops/scalar.hpp"
#include "core/tensor/shape.hpp"

// The GPU's kernels. Each is a function of an index, and no two indices write the same element, so
// there are no atomics and results do not depend on the order of threads.
namespace shardcheck::real::gpu {

/// A tensor in device memory, as its elements in row-major order.
struct View {
  std::byte* data = nullptr;
  DType dtype = DType::float64;
  int ndim = 0;
  // The innermost dim comes first. std::array cannot be used on a GPU.
  int64_t sizes[most_dims] = {};
  int64_t strides[most_dims] = {};

  SHARDCHECK_SHARED int64_t offset(int64_t index) const {
    int64_t at = 0;
    for (int dim = 0; dim + 1 < ndim; ++dim) {
      at += index % sizes[dim] * strides[dim];
      index /= sizes[dim];
    }
    return ndim == 0 ? 0 : at + index * strides[ndim - 1];
  }

  template <class T>
  SHARDCHECK_SHARED T load(int64_t at) const {
    switch (dtype) {
      case DType::float64: return convert<T>(as<double>()[at]);
      case DType::float32: return convert<T>(as<float>()[at]);
      case DType::bfloat16: return convert<T>(as<BFloat16>()[at]);
      case DType::float16: return convert<T>(as<Float16>()[at]);
      case DType::int64: return convert<T>(as<int64_t>()[at]);
      case DType::int32: return convert<T>(as<int32_t>()[at]);
      case DType::float8_e4m3fn: return convert<T>(as<Float8E4M3>()[at]);
      case DType::float8_e5m2: return convert<T>(as<Float8E5M2>()[at]);
      default: return convert<T>(as<uint8_t>()[at]);
    }
  }

  template <class T>
  SHARDCHECK_SHARED void store(int64_t at, T value) const {
    switch (dtype) {
      case DType::float64: as<double>()[at] = convert<double>(value); break;
      case DType::float32: as<float>()[at] = convert<float>(value); break;
      case DType::bfloat16: as<BFloat16>()[at] = convert<BFloat16>(value); break;
      case DType::float16: as<Float16>()[at] = convert<Float16>(value); break;
      case DType::int64: as<int64_t>()[at] = convert<int64_t>(value); break;
      case DType::int32: as<int32_t>()[at] = convert<int32_t>(value); break;
      case DType::float8_e4m3fn: as<Float8E4M3>()[at] = convert<Float8E4M3>(value); break;
      case DType::float8_e5m2: as<Float8E5M2>()[at] = convert<Float8E5M2>(value); break;
      default: as<uint8_t>()[at] = convert<uint8_t>(value);
    }
  }

  template <class T>
  SHARDCHECK_SHARED T get(int64_t index) const {
    return load<T>(offset(index));
  }
  template <class T>
  SHARDCHECK_SHARED void set(int64_t index, T value) const {
    store(offset(index), value);
  }
  template <class T>
  SHARDCHECK_SHARED T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

/// All the memory that a kernel touches, and the type of its arithmetic.
struct Buffers {
  DType compute = DType::float64;
  View result = {};
  View a = {};
  View b = {};
  View c = {};
};

template <class T>
SHARDCHECK_SHARED T plus(T a, T b) {
  return apply<T>(Function::add, a, b, 0);
}

/// An index for each element of the result. An operand that is not used is `a` again.
struct Map {
  Function function = Function::copy;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t i) const {
    in.result.set(i, apply<T>(function, in.a.get<T>(i), in.b.get<T>(i), in.c.get<T>(i)));
  }
};

/// Element i is `first + i * step`, in integers; or `real`.
struct Fill {
  double real = 0;
  int64_t first = 0;
  int64_t step = 0;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t i) const {
    in.result.set(i, std::is_integral_v<T> ? T(first + i * step) : T(real));
  }
};

/// Each row of `a` is dealt out to `spans` indices, which reduce what they get.
struct ReduceSpans {
  Reduction reduction = Reduction::sum;
  int64_t length = 0;
  int64_t spans = 1;
  int64_t divisor = 1;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t i) const {
    T total = neutral_element<T>(reduction);
    for (int64_t at = i % spans; at < length; at += spans) {
      const T term = in.a.get<T>(i / spans * length + at);
      total = reduction == Reduction::max   ? apply<T>(Function::maximum, total, term, 0)
              : reduction == Reduction::min ? apply<T>(Function::minimum, total, term, 0)
                                            : plus(total, term);
    }
    in.result.set(i, apply<T>(Function::div, total, T(divisor), 0));
  }
};

/// `a` is the table at index 0 and `b` the indices, both in the result's shape; `c` is the table.
struct Gather {
  int64_t limit = 0;
  int64_t jump = 0;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t i) const {
    const auto id = in.b.get<int64_t>(i);
    in.result.set(i, id >= 0 && id < limit ? in.c.load<T>(in.a.offset(i) + id * jump) : T(0));
  }
};

/// Each index takes one row of the values `a` and the indices `b`: all that can meet in the result.
/// `c` is the result at index 0, in their shape.
struct ScatterAdd {
  int64_t length = 0;
  int64_t limit = 0;
  int64_t jump = 0;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t row) const {
    for (int64_t i = row * length; i < (row + 1) * length; ++i) {
      const auto id = in.b.get<int64_t>(i);
      if (id < 0 || id >= limit) continue;
      const int64_t at = in.c.offset(i) + id * jump;
      in.result.store(at, plus(in.result.load<T>(at), in.a.get<T>(i)));
    }
  }
};

/// Each element of the result, in rows of `length`, adds up its places in the row's windows.
struct Fold {
  int64_t length = 0;
  int64_t windows = 0;
  int64_t width = 0;
  int64_t step = 1;
  int64_t dilation = 1;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t i) const {
    T total = 0;
    for (int64_t k = 0; k < width; ++k) {
      const int64_t start = i % length - k * dilation;
      if (start >= 0 && start % step == 0 && start / step < windows)
        total = plus(total, in.a.get<T>((i / length * windows + start / step) * width + k));
    }
    in.result.set(i, total);
  }
};

/// An index for each row.
struct Cumsum {
  int64_t length = 0;
  bool reverse = false;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t row) const {
    T total = 0;
    for (int64_t j = 0; j < length; ++j) {
      const int64_t i = row * length + (reverse ? length - 1 - j : j);
      total = plus(total, in.a.get<T>(i));
      in.result.set(i, total);
    }
  }
};

/// For a few of many: an index for each row, which it reads once for each place.
struct SelectTop {
  int64_t length = 0;
  int64_t kept = 0;
  bool largest = true;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t row) const {
    int64_t last = -1;
    T last_value = 0;
    for (int64_t place = 0; place < kept; ++place) {
      int64_t best = -1;
      T best_value = 0;
      for (int64_t j = 0; j < length; ++j) {
        const T value = in.a.get<T>(row * length + j);
        if (last >= 0 && !comes_before(last_value, last, value, j, largest)) continue;
        if (best >= 0 && !comes_before(value, j, best_value, best, largest)) continue;
        best = j;
        best_value = value;
      }
      in.result.set(row * kept + place, best);
      last = best;
      last_value = best_value;
    }
  }
};

/// For a sort: each element of `a` finds its place by counting those that come before it.
struct RankTop {
  int64_t length = 0;
  int64_t kept = 0;
  bool largest = true;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t i) const {
    const int64_t own = i % length;
    const T value = in.a.get<T>(i);
    int64_t place = 0;
    for (int64_t j = 0; j < length; ++j)
      place += comes_before(in.a.get<T>(i - own + j), j, value, own, largest) ? 1 : 0;
    if (place < kept) in.result.set(i / length * kept + place, own);
  }
};

/// `a` is the training step, and `b`, if there is one, each element's number.
struct Random {
  bool is_normal = false;
  uint64_t key = 0;
  double shift = 0;
  double scale = 1;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t i) const {
    const int64_t number = in.b.data ? in.b.get<int64_t>(i) : i;
    const int lane = int(number % 4);
    const random::PhiloxWords drawn =
        random::block(key, uint32_t(in.a.load<int64_t>(0)), number / 4);
    const double draw =
        is_normal ? double(random::normal(drawn, lane)) : random::uniform(drawn.word[lane]);
    const double value = shift + scale * draw;
    in.result.set(i, std::is_integral_v<T> ? std::floor(value) : value);
  }
};

/// Stacks of matrices, which cuBLAS cannot multiply in int64. An index for each result.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t inner = 0;

  template <class T>
  SHARDCHECK_SHARED void run(const Buffers& in, int64_t i) const {
    const int64_t right = i / (rows * columns) * inner * columns + i % columns;
    T total = 0;
    for (int64_t k = 0; k < inner; ++k) {
      total = plus(total, apply<T>(Function::mul, in.a.get<T>(i / columns * inner + k),
                                   in.b.get<T>(right + k * columns), 0));
    }
    in.result.set(i, total);
  }
};

using Kernel = std::variant<Map, Fill, ReduceSpans, Gather, ScatterAdd, Fold, Cumsum, SelectTop,
                            RankTop, Random, Product>;

/// Only `Map` computes in float32. The others keep floating totals in float64 and round once,
/// except `ScatterAdd`, which rounds at each term.
template <class One>
SHARDCHECK_SHARED void run_index(const One& kernel, const Buffers& buffers, int64_t index) {
  if constexpr (std::is_same_v<One, Map>) {
    if (buffers.compute == DType::float32) return kernel.template run<float>(buffers, index);
  }
  if (buffers.compute == DType::int64) return kernel.template run<int64_t>(buffers, index);
  kernel.template run<double>(buffers, index);
}

constexpr int threads_in_block = 128;

/// Where there are more indices than threads, each thread takes several.
inline int64_t blocks_for(int64_t count) {
  constexpr int64_t most_blocks = 1 << 16;
  return std::min((count - 1) / threads_in_block + 1, most_blocks);
}

/// Queues `kernel` for each index below `count`, which is not 0.
cudaError_t launch(cudaStream_t stream, int64_t count, const Kernel& kernel,
                   const Buffers& buffers);

}  // namespace shardcheck::real::gpu
