// Compiled once for each instruction set. So that the linker never mixes the copies, the build
// renames Eigen's namespace in each, and everything here is internal and works on raw pointers.
#include "sim/vector/loops.hpp"

#include <Eigen/Core>
#include <unsupported/Eigen/SpecialFunctions>
#include <utility>

#include "sim/vector/draws.hpp"
#include "sim/vector/exponential.hpp"

#ifdef EIGEN_VECTORIZE_AVX
#include "sim/vector/packed_product.hpp"
#endif

namespace shardcheck {
namespace {

// So short that it stays in registers, and the next one is fetched while this one is worked on.
template <class T>
using Strip = Eigen::Array<T, loop_width, 1>;

template <class T>
SHARDCHECK_ALWAYS_INLINE inline Strip<T> exponential(const Strip<T>& x) {
  Strip<T> result;
  exponentials(result.data(), x.data(), T(0), x.size());
  return result;
}

template <class T>
Strip<T> logistic(const Strip<T>& x) {
  return T(1) / (T(1) + exponential<T>(-x));
}

// Quicker forms of functions that call libm, which a compiler cannot vectorise and Eigen can. A
// function that has none here runs as core/ops/scalar.hpp writes it.
template <Function function>
using Of = std::integral_constant<Function, function>;

template <class T>
Strip<T> vectorised(Of<Function::exp> /*function*/, const Strip<T>& a) {
  return exponential(a);
}

template <class T>
Strip<T> vectorised(Of<Function::tanh> /*function*/, const Strip<T>& a) {
  return a.tanh();
}

template <class T>
Strip<T> vectorised(Of<Function::sigmoid> /*function*/, const Strip<T>& a) {
  return logistic(a);
}

template <class T>
Strip<T> vectorised(Of<Function::silu> /*function*/, const Strip<T>& a) {
  return a * logistic(a);
}

template <class T>
Strip<T> vectorised(Of<Function::silu_slope> /*function*/, const Strip<T>& a) {
  const Strip<T> gate = logistic(a);
  return gate * (T(1) + a * (T(1) - gate));
}

template <class T>
SHARDCHECK_ALWAYS_INLINE inline Strip<T> bell(const Strip<T>& a) {
  return exponential<T>(T(-0.5) * a * a);
}

// With t = 4 / (4 + |a|), the normal distribution's tail beyond |a| is bell(a) t p(2 t - 1), to
// within 4e-16. These are p's terms from the highest down, fitted at the 21 Chebyshev nodes.
constexpr double tail_terms[] = {
    1.8004835124415916e-09,  -3.2179057628601948e-09, -1.4710413015100453e-08,
    3.6795092385515435e-08,  5.990972959951133e-08,   -2.5201459892088956e-07,
    -1.5140174321995062e-07, 1.4770767245398216e-06,  1.762984075135851e-07,
    -8.784626365297799e-06,  -4.7620355745122374e-07, 5.77732436115956e-05,
    3.333592198386409e-05,   -0.00040770452231682147, -0.0008699230762275521,
    0.001885047232257905,    0.015099143722014924,    0.04663046449035396,
    0.09678435018556342,     0.15197416049296703,     0.18882128260393788};

// Eigen's erf is vectorised only for float.
Strip<double> normal_cdf(const Strip<double>& a, const Strip<double>& bell_of_a) {
  Strip<double> result;
  for (int64_t i = 0; i < a.size(); ++i) {
    const double t = 4 / (4 + std::fabs(a[i]));
    const double u = 2 * t - 1;
    // Odd and even terms are summed apart, so that each waits for half as many before it.
    double even = tail_terms[0];
    double odd = 0;
#pragma GCC unroll 10
    for (int k = 1; k < 21; k += 2) {
      odd = odd * (u * u) + tail_terms[k];
      even = even * (u * u) + tail_terms[k + 1];
    }
    const double tail = bell_of_a[i] * t * (odd * u + even);
    result[i] = a[i] < 0 ? tail : 1 - tail;
  }
  return result;
}

template <class T>
SHARDCHECK_ALWAYS_INLINE inline Strip<T> normal_cdf(const Strip<T>& a) {
  if constexpr (std::is_same_v<T, double>)
    return normal_cdf(a, bell(a));
  else
    return T(0.5) * (T(1) + (a * T(scalar::inverse_sqrt_2)).erf());
}

template <class T>
Strip<T> vectorised(Of<Function::gelu> /*function*/, const Strip<T>& a) {
  return a * normal_cdf(a);
}

template <class T>
Strip<T> vectorised(Of<Function::gelu_slope> /*function*/, const Strip<T>& a) {
  const Strip<T> bell_of_a = bell(a);
  const Strip<T> rise = a * T(scalar::inverse_sqrt_2_pi) * bell_of_a;
  if constexpr (std::is_same_v<T, double>)
    return normal_cdf(a, bell_of_a) + rise;
  else
    return normal_cdf(a) + rise;
}

template <class T>
constexpr T gelu_stretch = 2 * scalar::inverse_sqrt_2_pi;

// (1 + tanh u) / 2 is the logistic function of 2 u.
template <class T>
SHARDCHECK_ALWAYS_INLINE inline Strip<T> gelu_gate(const Strip<T>& a) {
  return logistic<T>(2 * gelu_stretch<T> * (a + T(scalar::gelu_cubic) * a * a * a));
}

template <class T>
Strip<T> vectorised(Of<Function::gelu_tanh> /*function*/, const Strip<T>& a) {
  return a * gelu_gate(a);
}

template <class T>
Strip<T> vectorised(Of<Function::gelu_tanh_slope> /*function*/, const Strip<T>& a) {
  const Strip<T> gate = gelu_gate(a);
  return gate + 2 * gelu_stretch<T> * a * gate * (T(1) - gate) *
                    (T(1) + T(3 * scalar::gelu_cubic) * a * a);
}

template <Function function, class T>
concept HasVectorisedForm = std::is_floating_point_v<T> && requires(const Strip<T>& a) {
  vectorised<T>(Of<function>(), a);
};

template <Function function, class T>
SHARDCHECK_INLINE_CALLEES void map_one(T* result, const T* a, const T* b, const T* c,
                                       int64_t count) {
  if constexpr (HasVectorisedForm<function, T>) {
    for (int64_t first = 0; first < count; first += loop_width) {
      Eigen::Map<Strip<T>>(result + first) =
          vectorised<T>(Of<function>(), Eigen::Map<const Strip<T>>(a + first));
    }
  } else {
    for (int64_t i = 0; i < count; ++i) result[i] = apply(function, a[i], b[i], c[i]);
  }
}

template <class T, int... Functions>
void map_among(Function function, T* result, const T* a, const T* b, const T* c, int64_t count,
               std::integer_sequence<int, Functions...> /*all*/) {
  using Loop = void (*)(T*, const T*, const T*, const T*, int64_t);
  static constexpr Loop loops[] = {map_one<Function(Functions), T>...};
  loops[int(function)](result, a, b, c, count);
}

template <class T>
void map(Function function, T* result, const T* a, const T* b, const T* c, int64_t count) {
  map_among(function, result, a, b, c, count, std::make_integer_sequence<int, function_count>());
}

// A fixed number of running results, so that the order of additions is the same on every machine.
template <Function merge, class T>
void reduce_rows_by(T neutral, T* results, const T* values, int64_t rows, int64_t length) {
  constexpr int64_t lanes = 2 * loop_width;
  for (int64_t row = 0; row < rows; ++row, values += length) {
    T total = neutral;
    int64_t i = 0;
    if (length >= lanes) {
      T running[lanes];
      for (T& lane : running) lane = neutral;
      for (; i + lanes <= length; i += lanes) {
#pragma omp simd
        for (int64_t j = 0; j < lanes; ++j)
          running[j] = apply(merge, running[j], values[i + j], T(0));
      }
      for (int64_t width = lanes / 2; width > 0; width /= 2) {
        for (int64_t j = 0; j < width; ++j)
          running[j] = apply(merge, running[j], running[j + width], T(0));
      }
      total = running[0];
    }
    for (; i < length; ++i) total = apply(merge, total, values[i], T(0));
    results[row] = total;
  }
}

template <class T>
void reduce_rows(Reduction reduction, T* results, const T* values, int64_t rows, int64_t length) {
  const T neutral = neutral_element<T>(reduction);
  if (reduction == Reduction::max) {
    reduce_rows_by<Function::maximum>(neutral, results, values, rows, length);
  } else if (reduction == Reduction::min) {
    reduce_rows_by<Function::minimum>(neutral, results, values, rows, length);
  } else {
    reduce_rows_by<Function::add>(neutral, results, values, rows, length);
  }
}

template <class T>
void softmax(T* row, const uint8_t* seen, int64_t length) {
  const T hidden = -INFINITY;
  const int64_t room = softmax_room(length);
  if (seen) {
    for (int64_t i = 0; i < length; ++i) row[i] = seen[i] != 0 ? row[i] : hidden;
  }
  for (int64_t i = length; i < room; ++i) row[i] = hidden;
  T largest = 0;
  reduce_rows_by<Function::maximum>(hidden, &largest, row, 1, room);
  exponentials(row, row, largest, room);
  T total = 0;
  reduce_rows_by<Function::add>(T(0), &total, row, 1, room);
  const T share = 1 / total;
  for (int64_t i = 0; i < room; ++i) row[i] *= share;
}

template <class T>
void softmax_gradient(T* gradient, const T* weights, int64_t length) {
  const int64_t room = softmax_room(length);
  for (int64_t i = length; i < room; ++i) gradient[i] = 0;
  for (int64_t i = 0; i < room; ++i) gradient[i] *= weights[i];
  T total = 0;
  reduce_rows_by<Function::add>(T(0), &total, gradient, 1, room);
  for (int64_t i = 0; i < room; ++i) gradient[i] -= weights[i] * total;
}

#ifdef EIGEN_VECTORIZE_AVX

constexpr bool has_packed_product = true;

template <class T>
void multiply(Matrix<T> c, Matrix<const T> a, Matrix<const T> b, Product product) {
  if (is_thin(product.rows, product.columns))
    return loops_baseline.of<T>().multiply(c, a, b, product);
  PackedProduct<T>::multiply(c, a, b, product);
}

#else

constexpr bool has_packed_product = false;

template <class T, int Order>
using MatrixView = Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Order>,
                              Eigen::Unaligned, Eigen::OuterStride<>>;

template <class T, class Action>
void with_view(Matrix<const T> matrix, int64_t rows, int64_t columns, const Action& action) {
  const Eigen::OuterStride<> stride(matrix.stride);
  if (matrix.row_major) {
    action(MatrixView<T, Eigen::RowMajor>(matrix.data, rows, columns, stride));
  } else {
    action(MatrixView<T, Eigen::ColMajor>(matrix.data, rows, columns, stride));
  }
}

template <class T>
void multiply(Matrix<T> c, Matrix<const T> a, Matrix<const T> b, Product product) {
  Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>, Eigen::Unaligned,
             Eigen::OuterStride<>>
      result(c.data, product.rows, product.columns, Eigen::OuterStride<>(c.stride));
  if (!product.adds) result.setZero();
  with_view(a, product.rows, product.terms, [&](const auto& left) {
    with_view(b, product.terms, product.columns,
              [&](const auto& right) { result.noalias() += left * right; });
  });
}

#endif

// Integer products are rare and small, and must wrap round rather than overflow.
void multiply_integers(Matrix<int64_t> c, Matrix<const int64_t> a, Matrix<const int64_t> b,
                       Product product) {
  for (int64_t row = 0; row < product.rows; ++row) {
    for (int64_t column = 0; column < product.columns; ++column) {
      int64_t& into = *c.from(row, column).data;
      auto total = uint64_t(product.adds ? into : 0);
      for (int64_t i = 0; i < product.terms; ++i)
        total += uint64_t(*a.from(row, i).data) * uint64_t(*b.from(i, column).data);
      into = int64_t(total);
    }
  }
}

template <class T>
constexpr TypedLoops<T> floating_loops{.map = map<T>,
                                       .reduce_rows = reduce_rows<T>,
                                       .multiply = multiply<T>,
                                       .softmax = softmax<T>,
                                       .softmax_gradient = softmax_gradient<T>};

}  // namespace

extern const Loops SHARDCHECK_LOOPS;
const Loops SHARDCHECK_LOOPS{.instruction_set = SHARDCHECK_INSTRUCTION_SET,
                             .has_packed_product = has_packed_product,
                             .float64 = floating_loops<double>,
                             .float32 = floating_loops<float>,
                             .int64 = {.map = map<int64_t>,
                                       .reduce_rows = reduce_rows<int64_t>,
                                       .multiply = multiply_integers},
                             .draw_normal = draw_normal,
                             .draw_uniform = draw_uniform};

}  // namespace shardcheck
