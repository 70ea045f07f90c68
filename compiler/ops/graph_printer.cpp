#include "compiler/ops/graph_printer.hpp"

#include "compiler/ops/block_code.hpp"
#include "core/program/printer.hpp"

namespace shardcheck {
namespace {

struct NodeText {
  std::string operator()(const Op& op) const { return to_string(op); }
  std::string operator()(const Call& call) const { return to_string(call, mesh); }
  std::string operator()(const node::Input& input) const {
    return text("input {} {}", input.source, describe(input.placement, mesh));
  }
  std::string operator()(const node::Variable& variable) const {
    return text("{}{}{}", variable.storage == Storage::param ? "param" : "state",
                variable.source ? text(" {}", *variable.source) : "", placed(variable.placement));
  }
  std::string operator()(const node::Named& named) const {
    return "named" + (named.request ? placed(named.request->placement) : "");
  }
  std::string operator()(const node::Redirect& redirect) const {
    return redirect.rule ? "with_gradient" : "detach";
  }
  std::string operator()(const node::Whole& whole) const {
    return whole.by_pretending ? "pretend_whole" : "make_whole";
  }
  std::string operator()(const node::Observe& observe) const {
    return "observe " + with_variant(observe.probe.id());
  }
  std::string operator()(const node::Saved& saved) const {
    return saved.operand < 0 ? "result_of" : text("operand {} of", saved.operand);
  }
  std::string operator()(const node::Total& total) const {
    return "total" + placed(total.placement);
  }
  std::string operator()(const node::BlockForward& block) const {
    return "block" + placed(block.code->out);
  }
  std::string operator()(const node::BlockGradient& gradient) const {
    return text("block_gradient {}", gradient.operand);
  }
  std::string operator()(const node::Piece& piece) const {
    return piece.operand < 0 ? "entering_gradient" : text("piece {}", piece.operand);
  }
  std::string operator()(const node::Route& route) const {
    return text("route experts={}", route.experts);
  }
  std::string operator()(const node::Dispatch& /*node*/) const { return "dispatch"; }
  std::string operator()(const node::Undispatch& /*node*/) const { return "undispatch"; }
  std::string operator()(const node::Store& /*node*/) const { return "store"; }
  std::string operator()(const node::StepNumber& /*node*/) const { return "step_number"; }
  std::string operator()(const node::Microbatch& /*node*/) const { return "microbatch"; }
  std::string operator()(const node::MicrobatchRows& /*node*/) const { return "microbatch_rows"; }
  std::string operator()(const node::Enter& /*node*/) const { return "enter"; }
  std::string operator()(const node::MeanShare& /*node*/) const { return "mean_share"; }
  std::string operator()(const node::GradientSum& /*node*/) const { return "gradient_sum"; }
  std::string operator()(const node::Accumulate& /*node*/) const { return "accumulate"; }
  std::string operator()(const node::BlockBackward& /*node*/) const { return "block_backward"; }

  std::string placed(const std::optional<Placement>& placement) const {
    return placement ? " " + describe(*placement, mesh) : "";
  }

  const Mesh& mesh;
};

std::string heading_of(const Section& section) {
  if (!section.in_body()) return section.backward ? "epilogue" : "prologue";
  return text("{}{}{}", section.backward ? "backward" : "forward",
              section.body > 0 ? text(", body {}", section.body) : "",
              section.chunk > 0 ? text(", chunk {}", section.chunk) : "");
}

std::string line_of_node(const Graph& graph, int id, const Mesh& mesh) {
  const Node& node = graph[id];
  std::string line = std::visit(NodeText{mesh}, node.kind);
  for (const int operand : node.operands) line += text(" %{}", operand);
  if (node.as<node::Observe>() || node.as<node::Store>()) return line;
  line = text("%{} = {}", id, line);
  if (!node.as<node::BlockBackward>()) line += text(" : {}", node.type);
  const Origin& origin = graph.origins()[node.origin];
  return origin.op.empty() ? line : text("{}  # {}: {}", line, origin.serves, origin.op);
}

}  // namespace

std::string to_string(const Graph& graph, const Mesh& mesh) {
  std::string lines;
  for (int id = 0; id < graph.size(); ++id) {
    if (id == 0 || graph[id].section != graph[id - 1].section)
      lines += heading_of(graph.sections()[graph[id].section]) + ":\n";
    lines += text("  {}\n", line_of_node(graph, id, mesh));
  }
  return lines;
}

}  // namespace shardcheck
