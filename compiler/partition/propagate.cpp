#include "compiler/partition/propagate.hpp"

#include <algorithm>
#include <map>

#include "compiler/ops/primitives.hpp"

namespace shardcheck {
namespace {

// Which axes cut each factor.
class Assignment {
 public:
  explicit Assignment(const Factors& factors) : factors_(factors) {}

  bool uses(int axis) const { return contains(axes_, axis); }

  /// Gives `factor` as many of `cuts` as extend those that it has, up to the first that is refused.
  template <class Allows>
  void extend(int factor, const Cuts& cuts, const Allows& allows) {
    if (factor == Factors::uncut) return;
    Cuts& own = cuts_[factor];
    if (is_routed(own)) return;
    const auto is_refused = [&](const Cut& cut) { return uses(cut.axis) || !allows(cut.axis); };
    if (is_routed(cuts) && std::ranges::any_of(cuts, is_refused)) return;
    if (own.size() > cuts.size() || !std::equal(own.begin(), own.end(), cuts.begin())) return;
    for (size_t i = own.size(); i < cuts.size(); ++i) {
      // An index is made local by subtracting one offset, so its piece must be one run.
      if (is_refused(cuts[i]) || (factor == factors_.indexed && !cuts[i].is_plain())) return;
      own.push_back(cuts[i]);
      axes_.push_back(cuts[i].axis);
    }
  }

  void extend(int factor, const Cuts& cuts) {
    extend(factor, cuts, [](int) { return true; });
  }

  Choice choice() {
    Choice made{{}, placement_of(factors_.result), cuts_[factors_.indexed]};
    for (const std::vector<int>& dims : factors_.operands)
      made.operands.push_back(placement_of(dims));
    for (const int axis : axes_) {
      if (!made.result.cut_by(axis)) made.result.make_partial(axis, factors_.reduction);
    }
    return made;
  }

 private:
  Placement placement_of(const std::vector<int>& dims) {
    Placement placement;
    for (const int factor : dims) placement.cuts.push_back(cuts_[factor]);
    return placement;
  }

  const Factors& factors_;
  std::map<int, Cuts> cuts_;
  Axes axes_;
};

bool passes(const Factors& factors, const OperandState& operand, int axis) {
  const std::optional<Reduction> op = operand.placement.partial_on(axis);
  const auto is_same_kind = [&](const Partial& other) {
    return other.op == op || (adds(other.op) && adds(*op));
  };
  if (!op || !std::ranges::all_of(operand.placement.partials, is_same_kind)) return false;
  if (*op == Reduction::avg && !operand.is_floating) return false;
  return factors.only_moves_elements || factors.reduction == (adds(*op) ? Reduction::sum : *op);
}

// A partial value that stays so: the operands that carry it, and its op.
struct Carried {
  int axis;
  Reduction op;
  std::vector<int> operands;
};

std::vector<int> nonzero_linear(const Factors& factors, const std::vector<OperandState>& operands) {
  std::vector<int> linear = factors.linear;
  std::erase_if(linear, [&](int i) { return operands[i].is_zero; });
  return linear;
}

std::optional<Carried> carry(const Factors& factors, const std::vector<OperandState>& operands,
                             int axis) {
  std::vector<int> linear = nonzero_linear(factors, operands);
  const auto op_of = [&](int i) { return operands[i].placement.partial_on(axis).value(); };
  const bool all_pass =
      std::erase_if(linear, [&](int i) { return !passes(factors, operands[i], axis); }) == 0;
  if (linear.empty()) return {};
  if (factors.linearity == Factors::Linearity::in_each) {
    if (linear.size() > 1 && operands[linear[0]].node == operands[linear[1]].node) return {};
    // Reducing the other operand leaves the gradient of this one whole.
    const int kept = operands[linear[0]].needs_gradient ? linear[0] : linear.back();
    return Carried{axis, op_of(kept), {kept}};
  }
  Reduction op = op_of(linear[0]);
  for (const int i : linear) {
    if (op_of(i) == op) continue;
    if (!adds(op) || !adds(op_of(i))) return {};
    op = Reduction::sum;
  }
  return all_pass ? std::optional(Carried{axis, op, linear}) : std::nullopt;
}

void pass_divisors(const Factors& factors, const std::vector<OperandState>& operands,
                   Choice& choice) {
  const std::vector<int> linear = nonzero_linear(factors, operands);
  if (linear.empty() || factors.reduction != Reduction::sum) return;
  const auto divisor_of = [&](int i) { return operands[i].placement.divisor; };
  if (factors.linearity == Factors::Linearity::in_each) {
    for (const int i : linear) choice.result.divisor *= choice.operands[i].divisor = divisor_of(i);
  } else if (std::ranges::all_of(linear,
                                 [&](int i) { return divisor_of(i) == divisor_of(linear[0]); })) {
    for (const int i : linear) choice.result.divisor = choice.operands[i].divisor = divisor_of(i);
  }
}

}  // namespace

Choice choose(const Factors& factors, const std::vector<OperandState>& operands,
              const Placement* given, const Placement* wanted) {
  Assignment assignment(factors);
  for (size_t dim = 0; given && dim < factors.result.size(); ++dim) {
    const auto has_it = [&](const std::vector<int>& dims) {
      return contains(dims, factors.result[dim]);
    };
    if (std::ranges::none_of(factors.operands, has_it))
      assignment.extend(factors.result[dim], given->cuts[dim]);
  }
  // Operands keep their cuts if they can. Where two disagree, one made from params alone wins, so
  // that weights stay where they are; otherwise the first does.
  std::vector<int> order = first_dims(int(operands.size()));
  // Rows that have reached their experts stay there too.
  const auto precedence = [&](int i) {
    const bool is_with_experts = std::ranges::any_of(
        operands[i].placement.cuts,
        [](const Cuts& cuts) { return is_routed(cuts) && cuts.back().by_expert; });
    return operands[i].from_params ? 0 : is_with_experts ? 1 : 2;
  };
  std::ranges::stable_sort(order, {}, precedence);
  for (const int i : order) {
    for (size_t dim = 0; dim < factors.operands[i].size(); ++dim)
      assignment.extend(factors.operands[i][dim], operands[i].placement.cuts[dim]);
  }
  // A partial operand stays so if the primitive is linear in it, and is reduced otherwise.
  Axes partial_axes;
  for (const OperandState& operand : operands) {
    for (const Partial& partial : operand.placement.partials)
      insert_sorted(partial_axes, partial.axis);
  }
  std::vector<Carried> carried;
  Axes reduced;
  for (const int axis : partial_axes) {
    if (assignment.uses(axis)) continue;
    if (std::optional<Carried> one = carry(factors, operands, axis)) {
      carried.push_back(std::move(*one));
    } else {
      reduced.push_back(axis);
    }
  }
  for (size_t dim = 0; wanted && !reduced.empty() && dim < factors.result.size(); ++dim) {
    const int factor = factors.result[dim];
    Cuts cuts = assignment.choice().result.cuts[dim];
    for (const Cut& cut : wanted->cuts[dim]) {
      if (!assignment.uses(cut.axis)) cuts.push_back(cut);
    }
    assignment.extend(factor, cuts, [&](int axis) {
      return contains(reduced, axis) && std::ranges::any_of(order, [&](int i) {
               return operands[i].placement.partial_on(axis) &&
                      contains(factors.operands[i], factor);
             });
    });
  }
  Choice choice = assignment.choice();
  for (const auto& [axis, op, carriers] : carried) {
    choice.result.make_partial(axis, op);
    for (const int i : carriers) choice.operands[i].make_partial(axis, op);
  }
  pass_divisors(factors, operands, choice);
  return choice;
}

Choice choose_for_result(const Factors& factors, const Placement& wanted) {
  Assignment assignment(factors);
  for (size_t dim = 0; dim < factors.result.size(); ++dim)
    assignment.extend(factors.result[dim], wanted.cuts[dim]);
  return assignment.choice();
}

std::vector<Placement> wanted_cuts(const Graph& graph, const Mesh& mesh) {
  std::vector<Placement> wanted(graph.size());
  for (int id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    std::vector<Placement> of_operands;
    if (const auto* named = node.as<node::Named>()) {
      if (named->request) of_operands = {named->request->placement.shards()};
    } else if (wanted[id].cuts.empty()) {
      continue;
    } else if (node.as<op::Reshape>()) {
      of_operands = {choose_for_reshape(node.type.shape, graph[node.operands[0]].type.shape,
                                        wanted[id], mesh, false)
                         .result};
    } else if (node.as<Op>()) {
      of_operands = choose_for_result(factors_of(graph, node), wanted[id]).operands;
    } else if (node.as<node::Redirect>()) {
      of_operands = {wanted[id]};
    }
    for (size_t i = 0; i < of_operands.size(); ++i) {
      if (!of_operands[i].cut_axes().empty()) wanted[node.operands[i]] = std::move(of_operands[i]);
    }
  }
  return wanted;
}

}  // namespace shardcheck
