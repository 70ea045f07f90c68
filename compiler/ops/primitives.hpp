#pragma once

#include <vector>

#include "compiler/ops/graph.hpp"

// Adding primitives to a graph. Each checks its shapes, and throws InputError in the user's terms.
// Dims here are never negative.
namespace shardcheck {

/// 0, 1, ... count - 1
std::vector<int> first_dims(int count);

// constants.cpp

Value full(Graph& graph, const TensorType& type, double value);
Value number(Graph& graph, double value);
Value integer_constant(Graph& graph, int64_t value, DType dtype = DType::int64);
Value iota(Graph& graph, int64_t count);
Value literal(Graph& graph, Tensor values);
Value step_number(Graph& graph);

/// `index` numbers the elements; if it is null they are numbered row-major.
Value draw(const op::Random& random, const TensorType& type, Value step, Value index = {});

// elementwise.cpp

Shape broadcast_shapes(const Shape& a, const Shape& b);

/// The result has the type that torch would give it, unless `dtype` says otherwise.
Value map(Function function, const std::vector<Value>& operands, std::optional<DType> dtype = {});
Value cast(Value x, DType dtype);
Value where(Value condition, Value a, Value b);

Value operator-(Value x);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator+(Value a, double b);
Value operator*(Value a, double b);
Value operator/(Value a, double b);

// reduce.cpp

/// `dims` ascend. `avg` is the mean.
Value reduce(Value x, Reduction reduction, const std::vector<int>& dims, bool keep_dims = false);

/// Undoes broadcasting from `shape`.
Value sum_to(Value x, const Shape& shape);
Value cumsum(Value x, int dim, bool reverse = false);
Value top_indices(Value x, int dim, int64_t count, bool largest);

// contract.cpp

Value contract(Value a, Value b, const op::Contract& labels);
Value grouped_product(Value x, Value weights, Value groups);

// lookup.cpp

Value gather(Value x, int dim, Value index);
Value scatter_into_zeros(Value values, int dim, Value index, const Shape& shape);
Value checked_index(Value index, int64_t limit);

// layout.cpp

Value reshape(Value x, const Shape& shape);
Value arrange(Value x, const std::vector<int>& sources, const Shape& shape);
Value slice(Value x, int dim, int64_t start, int64_t length, int64_t step = 1);
Value pad(Value x, const op::Pad& where, int64_t length);
Value concat(const std::vector<Value>& parts, int dim);
Value unfold(Value x, const op::Unfold& how, int64_t window);

// Nodes that only steer the gradient.

Value detach(Value x);
Value alias(Value x);

/// `value`, with its gradient sent through `rule` to `receiver`. `rule` sees `value` as operand 0,
/// `receiver` as operand 1, and then `saved`.
Value with_gradient(Value value, Value receiver, std::function<Value(const Backward&)> rule,
                    const std::vector<Value>& saved = {});

}  // namespace shardcheck
