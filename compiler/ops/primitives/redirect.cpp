#include "compiler/ops/primitives.hpp"

namespace shardcheck {

Value detach(Value x) { return x.graph->add(node::Redirect{}, {x}, x.type()); }

Value alias(Value x) {
  return x.graph->add(node::Redirect{0, [](const Backward& backward) { return backward.gradient; }},
                      {x}, x.type());
}

Value with_gradient(Value value, Value receiver, std::function<Value(const Backward&)> rule,
                    const std::vector<Value>& saved) {
  std::vector<Value> operands{value, receiver};
  operands.insert(operands.end(), saved.begin(), saved.end());
  return value.graph->add(node::Redirect{1, std::move(rule)}, operands, value.type());
}

}  // namespace shardcheck
