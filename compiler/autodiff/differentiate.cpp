#include "compiler/autodiff/differentiate.hpp"

#include "compiler/ops/block_code.hpp"
#include "compiler/ops/factors.hpp"
#include "compiler/ops/primitives.hpp"
#include "compiler/ops/routing.hpp"
#include "core/base/error.hpp"

namespace shardcheck {

std::vector<Value> Differentiator::take_gradients(Value leaf) {
  auto entry = waiting_.extract(leaf.id);
  return entry ? std::move(entry.mapped()) : std::vector<Value>{};
}

void Differentiator::sweep(int first, int end) {
  const Restore restore(graph_.context);
  for (int id = end; id-- > first;) {
    const Node& forward = graph_[id];
    if (!forward.needs_gradient || forward.operands.empty() || !waiting_.contains(id)) continue;
    Section section = graph_.sections()[forward.section];
    section.backward = true;
    const int origin = graph_.origins().backward(forward.origin);
    graph_.context = {
        .origin = graph_.origins().unlisted(origin),
        .section = section.in_body() ? graph_.section_number(section) : Section::epilogue,
        .forward = id,
        .within_fused_kernel = forward.within_fused_kernel,
        .tracks_gradients = false};
    const Value gradient = graph_.add_direct(node::GradientSum{}, take_gradients(graph_.value(id)),
                                             graph_.gradient_type(forward.type));
    graph_.context.origin = origin;
    pass_back(graph_.value(id), gradient);
  }
}

void Differentiator::pass_back(Value forward, Value gradient) {
  const Node& node = forward.node();
  const Backward backward{forward, gradient};
  const auto give = [&](int operand, Value share) {
    const Value receiver = graph_.value(node.operands[operand]);
    if (!share) return;
    share = cast(share, graph_.computed(receiver.dtype()));
    if (share == gradient) share = alias(share);  // It is still an op of the backward pass.
    share.node().within_fused_kernel = receiver.node().within_fused_kernel;
    add_gradient(receiver, share);
  };
  if (node.as<Op>()) {
    for (int operand = 0; operand < int(node.operands.size()); ++operand) {
      if (graph_[node.operands[operand]].needs_gradient)
        give(operand, gradient_of(backward, operand));
    }
  } else if (const auto* redirect = node.as<node::Redirect>()) {
    give(redirect->receiver, redirect->rule(backward));
  } else if (node.as<node::Dispatch>()) {
    give(0, sum_to(undispatch(gradient, graph_.value(node.operands[1])),
                   backward.operand_type(0).shape));
  } else if (node.as<node::Undispatch>()) {
    give(0, dispatch(gradient, graph_.value(node.operands[1])));
  } else if (const auto* whole = node.as<node::Whole>()) {
    give(0, whole->by_pretending ? graph_.add(*whole, {gradient}, gradient.type()) : gradient);
  } else if (const auto* named = node.as<node::Named>()) {
    if (named->gradient_probe) observe(gradient, *named->gradient_probe);
    add_gradient(graph_.value(node.operands[0]), gradient);
  } else if (node.as<node::Enter>()) {
    leave_section(forward, gradient);
  } else {
    pass_through_block(forward, gradient);
  }
}

void Differentiator::leave_section(Value enter, Value gradient) {
  const Value source = graph_.value(enter.node().operands[0]);
  if (source.node().is_param())
    gradient = cast(gradient, param_gradient_type_.value_or(gradient.dtype()));
  if (graph_.sections()[enter.node().section].in_body() &&
      !graph_.sections()[source.node().section].in_body()) {
    gradient = graph_.add_direct(node::Accumulate{source.id}, {gradient}, gradient.type());
  }
  add_gradient(source, gradient);
}

void Differentiator::pass_through_block(Value block, Value gradient) {
  const Node& node = block.node();
  const BlockCode& code = *std::get<node::BlockForward>(node.kind).code;
  if (code.backward_refusal) throw InputError(*code.backward_refusal);
  const Backward backward{block, gradient};
  std::vector<Value> operands{gradient, backward.result()};
  for (int operand = 0; operand < int(node.operands.size()); ++operand)
    operands.push_back(backward.operand(operand));
  const Value ran = graph_.add_direct(node::BlockBackward{}, operands, {});
  for (int operand = 0; operand < int(node.operands.size()); ++operand) {
    if (!code.operands[operand].gets_gradient) continue;
    const Value share = graph_.add_direct(node::BlockGradient{operand}, {ran},
                                          graph_.gradient_type(backward.operand_type(operand)));
    observe(share, code.operands[operand].share_probe);
    add_gradient(graph_.value(node.operands[operand]), share);
  }
}

void Differentiator::observe(Value gradient, const Probe& probe) {
  graph_.add_direct(node::Observe{probe}, {gradient}, {});
}

}  // namespace shardcheck
