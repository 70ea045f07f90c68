#include <map>

#include "compiler/ops/rules.hpp"

namespace shardcheck {

Value contract(Value a, Value b, const op::Contract& labels) {
  if (is_floating(a.dtype()) != is_floating(b.dtype()) || a.dtype() == DType::boolean ||
      b.dtype() == DType::boolean) {
    throw InputError(text("cannot multiply {} by {}", a.type(), b.type()), "cast(x, float) first");
  }
  std::map<int, int64_t> sizes;
  for (int dim = 0; dim < a.ndim(); ++dim) sizes[labels.left[dim]] = a.size(dim);
  for (int dim = 0; dim < b.ndim(); ++dim) {
    const int64_t size = sizes.try_emplace(labels.right[dim], b.size(dim)).first->second;
    if (size != b.size(dim)) {
      throw InputError(text("cannot multiply {} by {}: the sizes {} and {} must be equal",
                            a.shape(), b.shape(), size, b.size(dim)));
    }
  }
  TensorType type{promote(a.dtype(), b.dtype())};
  for (const int label : labels.result) type.shape.push_back(sizes.at(label));
  return a.graph->add(labels, {cast(a, type.dtype), cast(b, type.dtype)}, type);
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

}  // namespace shardcheck
