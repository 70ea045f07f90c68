#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "compiler/ops/primitives.hpp"

// Functions that are built from primitives, and so have no sharding rule or kernel of their own.
// Each is as its namesake in torch. A dim of type int64_t may be negative.
namespace shardcheck {

// shapes.cpp

/// One size may be -1.
Shape with_inferred_size(Shape shape, int64_t count);
Value flatten(Value x, int64_t first, int64_t last);
Value unflatten(Value x, int64_t dim, const Shape& sizes);
Value permute(Value x, const Shape& dims);
Value transpose(Value x, int64_t a, int64_t b);
Value squeeze(Value x, const std::vector<int>& dims);
Value unsqueeze(Value x, int64_t dim);
Value expand(Value x, Shape shape);
Value narrow(Value x, int64_t dim, int64_t start, int64_t length);
Value select(Value x, int dim, int64_t index);
std::vector<Value> split_by_sizes(Value x, int dim, const Shape& sizes);
Value stack(const std::vector<Value>& parts, int64_t dim);
Value repeat_interleave(Value x, int dim, int64_t times);
Value pad_dim(Value x, int dim, int64_t before, int64_t after, std::string_view mode, double value);
Value triangle(Value x, int64_t diagonal, bool lower);

/// The index of each element along `dim`, shaped to broadcast against a tensor of `ndim` dims.
Value indices_along(Graph& graph, int64_t count, int dim, int ndim);

Value roll(Value x, int dim, int64_t shift);

// pointwise.cpp

Value floor(Value x);
Value round(Value x, int64_t decimals);
Value softplus(Value x, double beta, double threshold);

// products.cpp

Value matmul(Value a, Value b);
Value linear(Value x, Value weight, Value bias);
Value einsum(std::string_view equation, std::vector<Value> operands);

// lookups.cpp

Value embedding(Value ids, Value table);
Value gather_elements(Value x, int dim, Value index);
Value index_select(Value x, int dim, Value index);
Value scatter_add(Value x, int dim, Value index, Value values);
Value one_hot(Value ids, int64_t classes);

/// `weights` may be null. Unlike in torch, `ids` may have any dims, and none may reach `bins`.
Value bincount(Value ids, Value weights, int64_t bins);

// windows.cpp

using Pair = std::array<int64_t, 2>;

struct Windows {
  Pair stride = {1, 1};
  Pair before = {0, 0};  ///< Padding.
  Pair after = {0, 0};
  Pair dilation = {1, 1};
};

Value conv2d(Value x, Value weight, Value bias, const Windows& windows, int64_t groups);
Value conv1d(Value x, Value weight, Value bias, const Windows& windows,
             int64_t groups);  ///< Along the width.
Value max_pool2d(Value x, Pair size, Windows windows, bool ceil_mode);

// statistics.cpp

void require_floating(Value x);

/// `x` in the type in which torch would compute on it: float32 for the two-byte types.
Value widened(Value x);
Value variance(Value x, const std::vector<int>& dims, double correction, bool keep_dims);
Value logsumexp(Value x, const std::vector<int>& dims, bool keep_dims);
Value vector_norm(Value x, double p, const std::vector<int>& dims, bool keep_dims);
Value cumprod(Value x, int dim);
Value softmax(Value x, int dim);
Value log_softmax(Value x, int dim);

// norms.cpp

Value layer_norm(Value x, Value weight, Value bias, double eps);
Value rms_norm(Value x, Value weight, double eps);

struct BatchNorm {
  Value result;
  Value mean;
  Value variance;  ///< Biased.
  Value count;
};

/// Unless `synchronised`, each rank uses the statistics of its own piece.
BatchNorm batch_norm(Value x, Value weight, Value bias, double eps, bool synchronised);

// losses.cpp

/// `reduction` is `mean`, `sum` or `none`.
Value mse_loss(Value x, Value target, std::string_view reduction);
Value cross_entropy(Value logits, Value labels, int64_t ignore_index, std::string_view reduction,
                    double smoothing);

// attention.cpp

struct AttentionOptions {
  bool causal = false;
  std::optional<double> scale = {};
  Value mask = {};
  /// Both or neither. A query sees only the keys that have its own id.
  Value query_documents = {};
  Value key_documents = {};
  bool gives_lse = false;
};

struct Attention {
  Value output;
  Value lse;  ///< If asked for: the log of the sum of each query's exponentiated scores.
};

Attention attention(Value q, Value k, Value v, const AttentionOptions& options);
Value rope(Value x, Value positions, double base);

}  // namespace shardcheck
