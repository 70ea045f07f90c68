#include "compiler/ops/graph.hpp"

#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"

namespace shardcheck {

Node& Value::node() const { return (*graph)[id]; }
const TensorType& Value::type() const { return node().type; }

int Value::dim(int64_t index) const {
  if (index < -ndim() || index >= ndim()) {
    throw InputError(text("dim {} is out of range for a tensor of shape {}", index, shape()));
  }
  return int(index < 0 ? index + ndim() : index);
}

const TensorType& Backward::operand_type(int index) const {
  return (*forward.graph)[forward.node().operands[index]].type;
}

Value Backward::operand(int index) const {
  const Value saved = forward.graph->add_direct(node::Saved{index}, {forward}, operand_type(index));
  const Node& original = (*forward.graph)[forward.node().operands[index]];
  saved.node().is_number = original.is_number;
  saved.node().from_params = original.from_params;
  return saved;
}

Value Backward::result() const {
  return forward.graph->add_direct(node::Saved{}, {forward}, forward.type());
}

Value Backward::placed_like(Value value, int index) const {
  if (value != gradient) value.node().placed_like = index;
  return value;
}

int Origins::number(const Origin& origin) {
  const Location& at = origin.location;
  const auto [entry, is_new] = numbers_.try_emplace(
      {origin.op, origin.serves, at.file.get(), at.offset, at.length, origin.phase},
      int(all_.size()));
  if (is_new) all_.push_back(origin);
  return entry->second;
}

int Origins::backward(int forward) {
  Origin origin = all_[forward];
  if (without_listed_gradient_.contains(forward)) origin.op.clear();
  if (!origin.op.empty()) origin.op += "_grad";
  origin.phase = Phase::backward;
  return number(origin);
}

int Origins::unlisted(int origin) {
  if (all_[origin].op.empty()) return origin;
  Origin copy = all_[origin];
  copy.op.clear();
  return number(copy);
}

int Origins::in_phase(int origin, Phase phase) {
  if (all_[origin].phase == phase) return origin;
  Origin copy = all_[origin];
  copy.phase = phase;
  return number(copy);
}

int Graph::section_number(const Section& section) {
  const auto [entry, is_new] = section_numbers_.try_emplace(section, int(sections_.size()));
  if (is_new) sections_.push_back(section);
  return entry->second;
}

Value Graph::add(NodeKind kind, const std::vector<Value>& operands, TensorType type) {
  std::vector<Value> present = operands;
  for (Value& operand : present) operand = entered(operand);
  return add_direct(std::move(kind), present, std::move(type));
}

Value Graph::entered(Value operand) {
  if (operand.graph != this) {
    throw InputError("a param or input can use only the shape of a step, not its values");
  }
  const Node& from = operand.node();
  const bool crosses = sections_[context.section].in_body() && from.section != context.section &&
                       (from.needs_gradient || sections_[from.section].in_body());
  if (!crosses && !from.is_param()) return operand;
  const auto [entry, is_new] = entries_.try_emplace({operand.id, context.section}, size());
  if (is_new) {
    const int origin =
        origins_.in_phase(origins_.unlisted(from.origin), origins_[context.origin].phase);
    const Restore restore(context, {.origin = origin,
                                    .section = context.section,
                                    .tracks_gradients = context.section != Section::epilogue});
    if (from.as<node::Microbatch>()) {  // Every stage cuts the inputs for itself.
      add_direct(from.kind, {value(from.operands[0])}, from.type);
    } else {
      add_direct(node::Enter{}, {operand}, from.type);
    }
  }
  return value(entry->second);
}

Value Graph::add_direct(NodeKind kind, const std::vector<Value>& operands, TensorType type) {
  check_shape(type.shape);
  if (size() >= limits::primitives) {
    throw InputError(text("the model expands to over {} primitive ops", limits::primitives));
  }
  Node& added = nodes_.emplace_back(Node{context, std::move(kind), {}, std::move(type)});
  bool any_params = false;
  bool only_params = true;
  added.constant =
      added.as<Op>() || added.as<node::StepNumber>() || added.as<node::MicrobatchRows>();
  for (const Value& operand : operands) {
    const Node& from = operand.node();
    added.operands.push_back(operand.id);
    added.needs_gradient = added.needs_gradient || from.needs_gradient;
    added.constant = added.constant && from.constant;
    any_params = any_params || from.from_params;
    only_params = only_params && (from.from_params || from.constant);
  }
  added.from_params = added.is_param() || (any_params && only_params);
  if (const auto* redirect = added.as<node::Redirect>()) {
    added.needs_gradient = redirect->rule && operands[redirect->receiver].node().needs_gradient;
  }
  added.needs_gradient = added.needs_gradient && context.tracks_gradients && !added.as<Call>() &&
                         is_floating(added.type.dtype);
  return value(size() - 1);
}

}  // namespace shardcheck
