#include <map>

#include "compiler/ops/rules.hpp"

namespace shardcheck {

namespace {

// Gives the result's type, and casts the factors to it. Two of 8 bits are multiplied as they are.
DType make_alike(Value& a, Value& b) {
  if (is_floating(a.dtype()) != is_floating(b.dtype()) || a.dtype() == DType::boolean ||
      b.dtype() == DType::boolean) {
    throw InputError(text("cannot multiply {} by {}", a.type(), b.type()), "cast(x, float) first");
  }
  if (is_float8(a.dtype()) && is_float8(b.dtype())) return a.graph->float_type;
  const DType type = promote(a.dtype(), b.dtype());
  a = cast(a, type);
  b = cast(b, type);
  return type;
}

}  // namespace

Value contract(Value a, Value b, const op::Contract& labels) {
  TensorType type{make_alike(a, b)};
  std::map<int, int64_t> sizes;
  for (int dim = 0; dim < a.ndim(); ++dim) sizes[labels.left[dim]] = a.size(dim);
  for (int dim = 0; dim < b.ndim(); ++dim) {
    const int64_t size = sizes.try_emplace(labels.right[dim], b.size(dim)).first->second;
    if (size != b.size(dim)) {
      throw InputError(text("cannot multiply {} by {}: the sizes {} and {} must be equal",
                            a.shape(), b.shape(), size, b.size(dim)));
    }
  }
  for (const int label : labels.result) type.shape.push_back(sizes.at(label));
  return a.graph->add(labels, {a, b}, type);
}

Factors rules::factors(const op::Contract& contract, const TypedNode& /*typed*/) {
  return Factors{{contract.left, contract.right}, contract.result}.linear_in_each({0, 1});
}

Value rules::gradient(const op::Contract& contract, const Backward& backward, int operand) {
  if (operand == 0) {
    return shardcheck::contract(backward.gradient, backward.operand(1),
                                {contract.result, contract.right, contract.left});
  }
  return shardcheck::contract(backward.operand(0), backward.gradient,
                              {contract.left, contract.result, contract.right});
}

Value grouped_product(Value x, Value weights, Value groups) {
  if (x.ndim() != 2 || weights.ndim() != 3 || x.size(1) != weights.size(2)) {
    throw InputError(
        text("grouped_linear cannot take {} with a weight of {}", x.shape(), weights.shape()),
        "the rows are [rows, in] and the weight is [experts, out, in]");
  }
  const TensorType type{make_alike(x, weights), {x.size(0), weights.size(1)}};
  return x.graph->add(op::GroupedProduct{}, {x, weights, groups}, type);
}

// As in a lookup, a rank that holds only some of the matrices gives zeros for the others' rows.
Factors rules::factors(const op::GroupedProduct& product, const TypedNode& /*typed*/) {
  enum Factor : uint8_t { row, group, out, in };
  Factors factors = product.sums_rows ? Factors{{{row, out}, {row, in}, {row}}, {group, out, in}}
                                      : Factors{{{row, in}, {group, out, in}, {row}}, {row, out}};
  factors.indexed = group;
  return factors.linear_in_each({0, 1});
}

Value rules::gradient(const op::GroupedProduct& /*product*/, const Backward& backward,
                      int operand) {
  Value gradient = backward.gradient;
  Value other = backward.operand(1 - operand);
  if (operand == 0) {
    const Shape turned{other.size(0), other.size(2), other.size(1)};
    return grouped_product(gradient, arrange(other, {0, 2, 1}, turned), backward.operand(2));
  }
  const TensorType type{make_alike(gradient, other), backward.operand_type(1).shape};
  return backward.placed_like(gradient.graph->add(op::GroupedProduct{.sums_rows = true},
                                                  {gradient, other, backward.operand(2)}, type),
                              1);
}

}  // namespace shardcheck
