#include "compiler/expand/rank_code.hpp"

#include <algorithm>
#include <set>

#include "core/base/hash.hpp"

namespace shardcheck {
namespace {

class RankCodeWriter {
 public:
  RankCodeWriter(const Graph& graph, RankCode& code, std::vector<Probe>& probes)
      : graph_(graph), code_(code), probes_(probes), register_of_(graph.size(), no_register) {}

  int register_of(int node) const { return register_of_[node]; }

  void write(int first, int end, std::vector<Instruction>& instructions) {
    out_ = &instructions;
    for (int id = first; id < end; ++id) {
      node_ = &graph_[id];
      const bool is_work = !node_->as<node::Piece>() && !node_->as<node::Saved>();
      if (is_work && !graph_.origins()[node_->origin].op.empty() &&
          marked_.insert(node_->origin).second) {
        out_->push_back({.action = action::Mark{}, .origin = node_->origin});
      }
      register_of_[id] = write_node();
    }
    close_group();
  }

 private:
  int new_register(const TensorType& type) {
    code_.registers.push_back(type);
    code_.within_fused_kernel.push_back(node_->within_fused_kernel);
    return int(code_.registers.size()) - 1;
  }

  int emit(Action action, std::vector<int> operands, const TensorType& type) {
    out_->push_back({.action = std::move(action),
                     .operands = std::move(operands),
                     .result = new_register(type),
                     .origin = node_->origin});
    return out_->back().result;
  }

  int combine(Function function, int a, int b) {
    return emit(op::Map{function, arithmetic_type(node_->type.dtype)}, {a, b}, node_->type);
  }

  // Grouped calls must stand side by side, so each waits here for the last of its group.
  int emit_call(const Call& call, std::vector<int> operands) {
    const int result = new_register(node_->type);
    group_.push_back({.action = call,
                      .operands = std::move(operands),
                      .result = result,
                      .origin = node_->origin});
    if (!call.grouped_with_next) close_group();
    return result;
  }

  void close_group() {
    if (!group_.empty()) std::get<Call>(group_.back().action).grouped_with_next = false;
    out_->insert(out_->end(), group_.begin(), group_.end());
    group_.clear();
  }

  int probe_number(const Probe& probe) {
    const auto number =
        size_t(std::ranges::find(probes_, probe.inner_step, &Probe::inner_step) - probes_.begin());
    if (number == probes_.size()) probes_.push_back(probe);
    return int(number);
  }

  int reshaped(int x, Shape shape) {
    return emit(op::Reshape{}, {x}, {code_.registers[x].dtype, std::move(shape)});
  }

  int write_route(int ids) {
    const int flat = reshaped(ids, node_->type.shape);
    const int order = emit(op::TopIndices{.largest = false}, {flat}, node_->type);
    const int experts = emit(op::Gather{}, {flat, order}, node_->type);
    slots_of_rows_[experts] = reshaped(order, {node_->type.count(), 1});
    return experts;
  }

  int write_dispatch(int x, int route) {
    const TensorType given = code_.registers[x];
    const int64_t vectors = element_count({given.shape.begin(), given.shape.end() - 1});
    int index = slots_of_rows_.at(route);
    if (const int64_t rows = node_->type.shape[0]; rows > vectors) {
      const int repeats = emit(op::Full{0, rows / vectors}, {}, {DType::int64, {}});
      index = emit(op::Map{Function::floor_div, DType::int64}, {index, repeats},
                   {DType::int64, {rows, 1}});
    }
    return emit(op::Gather{}, {reshaped(x, {vectors, given.shape.back()}), index}, node_->type);
  }

  int write_undispatch(int rows, int route) {
    const TensorType type = code_.registers[rows];
    return reshaped(emit(op::ScatterAdd{}, {rows, slots_of_rows_.at(route)}, type),
                    node_->type.shape);
  }

  int write_node() {
    std::vector<int> operands;
    for (const int operand : node_->operands) operands.push_back(register_of_[operand]);
    if (const auto* op = node_->as<Op>()) return emit(*op, operands, node_->type);
    if (const auto* call = node_->as<Call>()) return emit_call(*call, operands);
    if (node_->as<node::Route>()) return write_route(operands[0]);
    if (node_->as<node::Dispatch>()) return write_dispatch(operands[0], operands[1]);
    if (node_->as<node::Undispatch>()) return write_undispatch(operands[0], operands[1]);
    if (node_->as<node::StepNumber>()) return emit(action::StepNumber{}, {}, node_->type);
    if (const auto* piece = node_->as<node::Piece>()) {
      if (piece->operand < 0) return code_.entering_gradient = new_register(node_->type);
      code_.pieces.resize(std::max<size_t>(code_.pieces.size(), piece->operand + 1), no_register);
      return code_.pieces[piece->operand] = new_register(node_->type);
    }
    if (const auto* saved = node_->as<node::Saved>(); saved && saved->operand >= 0) {
      return register_of_[graph_[node_->operands[0]].operands[saved->operand]];
    }
    if (const auto* observe = node_->as<node::Observe>()) {
      out_->push_back({action::Observe{probe_number(observe->probe)}, operands});
      return no_register;
    }
    if (node_->as<node::MeanShare>()) {
      const int64_t count = graph_[node_->forward].as<op::Reduce>()->divisor;
      return combine(Function::div, operands[0], emit(op::Full{0, count}, {}, {DType::int64, {}}));
    }
    int result = operands.at(0);
    if (node_->as<node::GradientSum>()) {
      for (size_t i = 1; i < operands.size(); ++i)
        result = combine(Function::add, result, operands[i]);
    }
    return result;
  }

  const Graph& graph_;
  RankCode& code_;
  std::vector<Probe>& probes_;
  std::vector<int> register_of_;
  std::map<int, int> slots_of_rows_;  // By the register of a node::Route.
  std::set<int> marked_;
  std::vector<Instruction> group_;
  std::vector<Instruction>* out_ = nullptr;
  const Node* node_ = nullptr;
};

}  // namespace

RankCode rank_code(const Graph& graph, int backward_start, Value value,
                   const std::vector<Value>& gradients, std::vector<Probe>& probes) {
  RankCode code;
  RankCodeWriter writer(graph, code, probes);
  writer.write(0, backward_start, code.forward);
  writer.write(backward_start, graph.size(), code.backward);
  if (value) code.value = writer.register_of(value.id);
  for (const Value& gradient : gradients)
    code.gradients.push_back(gradient ? writer.register_of(gradient.id) : no_register);
  return code;
}

size_t hash_of(const RankCode& code) {
  size_t hash = 0;
  for (const auto* instructions : {&code.forward, &code.backward}) {
    for (const Instruction& instruction : *instructions) {
      if (const auto* op = std::get_if<Op>(&instruction.action))
        hash = mix_hash(hash, hash_of(*op));
      if (const Call* call = instruction.call()) hash = mix_hash(hash, size_t(call->peer));
    }
  }
  for (const TensorType& type : code.registers) hash = mix_hash(hash, size_t(type.count()));
  return hash;
}

}  // namespace shardcheck
