#include "compiler/expand/probes.hpp"

namespace shardcheck {

Probe Probes::make(const Named& tensor, Probe::Role role, Period period) {
  constexpr int64_t span = int64_t{1} << 32;
  const bool is_backward = period == Period::backward;
  const int64_t position = position_of(tensor.name);
  return {.tensor = is_backward ? gradient_of(tensor.name) : tensor.tensor(),
          .role = role,
          .location = tensor.location,
          .part = compared_ ? Probe::Part::same : Probe::Part::unknown,
          .order = span * int(period) + (is_backward ? span - 1 - position : position)};
}

void Probes::give_positions_to_used_params() {
  for (; scanned_nodes_ < graph_.size(); ++scanned_nodes_) {
    const Node& added = graph_[scanned_nodes_];
    if (added.as<node::Enter>() && graph_[added.operands[0]].is_param())
      position_of(param_names_.at(added.operands[0]));
  }
}

void Probes::add_step(const Named& step, Value named, Period period, bool is_block) {
  give_positions_to_used_params();
  const bool replaces_gradient = step.form == NameForm::gradient;
  Probe of_value =
      make(step, replaces_gradient ? Probe::Role::param_gradient : Probe::Role::step, period);
  Probe of_gradient = make(step, Probe::Role::step_gradient, Period::backward);
  if (is_block) of_value.block = step.name;
  if (in_body(graph_.context.section)) {
    microbatching_.relate(of_value, step.name);
    microbatching_.relate(of_gradient, step.name);
  }
  std::get<node::Named>(named.node().kind).gradient_probe = std::move(of_gradient);
  observe(named, of_value);
}

Probe Probes::of_share(const std::string& name, Value tensor, const Named& block,
                       const std::string& alias) {
  Probe share = make({name, block.location}, Probe::Role::share, Period::backward);
  share.block = block.name;
  share.alias = alias;
  if (!in_body(graph_.context.section)) return share;
  microbatching_.relate(share, name);
  if (share.part == Probe::Part::unknown && !in_body(tensor.node().section))
    share.part = Probe::Part::summand;
  return share;
}

}  // namespace shardcheck
