#include "core/program/printer.hpp"

#include <algorithm>

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

std::string number_list(const std::vector<int>& numbers) {
  return to_string(Shape(numbers.begin(), numbers.end()));
}

// In their own order, which numbers the members of a group.
std::string axis_names(const Axes& axes, const Mesh& mesh) {
  std::vector<std::string> names;
  for (const int axis : axes) names.push_back(mesh.name(axis));
  return join(names, "+");
}

// Labels get their letters in the order in which they appear.
std::string equation_of(const op::Contract& contract) {
  std::vector<int> seen;
  const auto letters = [&](const std::vector<int>& labels) {
    std::string word;
    for (const int label : labels) {
      if (!contains(seen, label)) seen.push_back(label);
      word += char('a' + (std::ranges::find(seen, label) - seen.begin()));
    }
    return word;
  };
  const std::string left = letters(contract.left);
  const std::string right = letters(contract.right);
  return text("{},{}->{}", left, right, letters(contract.result));
}

// "exp(sub($0, $1))", where `$i` is the kernel's operand i.
std::string formula_of(const Chain& chain, size_t leaves) {
  std::vector<std::string> values;
  while (values.size() < leaves) values.push_back(text("${}", values.size()));
  for (const Chain::Link& link : chain.links) {
    const FunctionInfo info = function_info(link.function);
    std::vector<std::string> operands;
    for (int i = 0; i < info.arity; ++i) operands.push_back(values[link.operands[i]]);
    values.push_back(text("{}({})", info.name, join(operands, ", ")));
  }
  return values.back();
}

struct OpText {
  std::string operator()(const op::Map& map) const { return function_info(map.function).name; }
  std::string operator()(const op::Reduce& reduce) const {
    return text("{} dims={}{}", reduce.reduction, number_list(reduce.dims),
                reduce.divisor == 1 ? "" : text(" divisor={}", reduce.divisor));
  }
  std::string operator()(const op::Contract& contract) const {
    return "contract " + equation_of(contract);
  }
  std::string operator()(const op::GroupedProduct& product) const {
    return product.sums_rows ? "grouped_outer_product" : "grouped_product";
  }
  std::string operator()(const op::Gather& gather) const {
    return text("gather dim={}", gather.dim);
  }
  std::string operator()(const op::ScatterAdd& scatter) const {
    return text("scatter_add dim={}", scatter.dim);
  }
  std::string operator()(const op::Reshape& /*reshape*/) const { return "reshape"; }
  std::string operator()(const op::Arrange& arrange) const {
    return "arrange " + number_list(arrange.sources);
  }
  std::string operator()(const op::Slice& slice) const {
    return text("slice dim={} start={} step={}", slice.dim, slice.start, slice.step);
  }
  std::string operator()(const op::Pad& pad) const {
    return text("pad dim={} start={} step={} value={}", pad.dim, pad.start, pad.step, pad.value);
  }
  std::string operator()(const op::Concat& concat) const {
    return text("concat dim={}", concat.dim);
  }
  std::string operator()(const op::Unfold& unfold) const {
    return text("unfold dim={} step={} dilation={}", unfold.dim, unfold.step, unfold.dilation);
  }
  std::string operator()(const op::Fold& fold) const {
    return text("fold dim={} step={} dilation={}", fold.dim, fold.step, fold.dilation);
  }
  std::string operator()(const op::Cumsum& cumsum) const {
    return text("cumsum dim={}{}", cumsum.dim, cumsum.reverse ? " reverse" : "");
  }
  std::string operator()(const op::TopIndices& top) const {
    return text("top_indices dim={} {}", top.dim, top.largest ? "largest" : "smallest");
  }
  std::string operator()(const op::Full& full) const {
    return full.real == 0 ? text("full {}", full.integer) : text("full {}", full.real);
  }
  std::string operator()(const op::Iota& /*iota*/) const { return "iota"; }
  std::string operator()(const op::Literal& /*literal*/) const { return "literal"; }
  std::string operator()(const op::Random& random) const {
    return text("{} key={:#x} shift={} scale={}",
                random.distribution == op::Distribution::normal ? "normal" : "uniform", random.key,
                random.shift, random.scale);
  }
  std::string operator()(const op::CheckRange& check) const {
    return text("check_range limit={}", check.limit);
  }
};

struct ActionText {
  std::string operator()(const Op& op) const { return to_string(op); }
  std::string operator()(const Call& call) const { return to_string(call, programs.mesh); }

  std::string operator()(const FusedKernel& kernel) const { return std::visit(*this, kernel); }
  std::string operator()(const fused::Map& map) const {
    return "fused " + formula_of(map.chain, instruction.operands.size());
  }
  std::string operator()(const fused::Reduce& reduce) const {
    return text("fused {} of {}", OpText()(reduce.reduce),
                formula_of(reduce.chain, instruction.operands.size()));
  }
  std::string operator()(const fused::Gather& gather) const {
    return text("fused {} of {}", OpText()(gather.gather),
                formula_of(gather.chain, instruction.operands.size() - 1));
  }
  std::string operator()(const fused::Attention& attention) const {
    return text("fused attention{}{}", attention.gives_gradients ? "_grad" : "",
                attention.is_masked ? " masked" : "");
  }

  std::string operator()(const action::Feed& feed) const {
    return text("feed {} {}", feed.source, describe(feed.placement, programs.mesh));
  }
  std::string operator()(const action::TakePiece& take) const {
    return text("take_piece dim={} over={}", take.dim,
                axis_names(axes_of(take.cuts), programs.mesh));
  }
  std::string operator()(const action::PieceStart& piece) const {
    return text("piece_start size={} over={}", piece.size,
                axis_names(axes_of(piece.cuts), programs.mesh));
  }
  std::string operator()(const action::TakeSegments& take) const {
    std::vector<std::string> ranges;
    for (const Interval& one : take.by_microbatch[take.by_microbatch.size() == 1 ? 0 : microbatch])
      ranges.push_back(text("{}:{}", one.start, one.start + one.length));
    return text("take dim={} [{}]", take.dim, join(ranges, ", "));
  }
  std::string operator()(const action::StepNumber& /*step*/) const { return "step_number"; }
  std::string operator()(const action::Move& /*move*/) const { return "move"; }
  std::string operator()(const action::Accumulate& /*sum*/) const { return "accumulate"; }
  std::string operator()(const action::Halt& /*halt*/) const { return "halt"; }
  std::string operator()(const action::Mark& /*mark*/) const {
    const Origin& origin = programs.origins[instruction.origin];
    return text("# {}: {}", origin.serves, origin.op);
  }
  std::string operator()(const action::Observe& observe) const {
    return "observe " + with_variant(programs.probes[observe.probe].id());
  }

  const MeshProgram& programs;
  const Instruction& instruction;
  int microbatch;
};

std::string line_of_issue(const MeshProgram& programs, const Program& program, const Issue& issue) {
  const Instruction& instruction = program.instructions[issue.instruction];
  const auto name_of = [&](int reg) {
    const bool has_many = programs.microbatches > 1 && program.registers[reg].per_microbatch;
    return has_many ? text("%{}.{}", reg, issue.microbatch) : text("%{}", reg);
  };
  std::string line =
      std::visit(ActionText{programs, instruction, issue.microbatch}, instruction.action);
  for (const int operand : instruction.operands) line += " " + name_of(operand);
  if (instruction.result == no_register) return line;
  return text("{} = {} : {}", name_of(instruction.result), line,
              program.registers[instruction.result].type);
}

}  // namespace

std::string to_string(const Op& op) { return std::visit(OpText(), op); }

std::string to_string(const Call& call, const Mesh& mesh) {
  const KindInfo& info = kind_info(call.kind);
  std::string words = text("{}({})", call.kind, axis_names(call.axes, mesh));
  if (info.reduces) words += text(" {}", call.op);
  if (info.splits_operand && info.joins_result) {
    words += text(" split_dim={} concat_dim={}", call.split_dim, call.concat_dim);
  } else if (info.splits_operand || info.joins_result) {
    words += text(" dim={}", info.splits_operand ? call.split_dim : call.concat_dim);
  }
  if (call.planned_rows) words += text(" planned_rows={}", *call.planned_rows);
  if (info.root == RootMeaning::member) words += text(" root={}", call.peer);
  if (info.root == RootMeaning::distance) words += text(" by={}", call.peer);
  if (info.is_transfer) words += text(" peer={}", call.peer);
  if (!call.among.empty()) words += " among=" + number_list(call.among);
  if (call.stream != 0) words += text(" stream={}", call.stream);
  return call.grouped_with_next ? words + " &" : words;
}

std::string to_string(const MeshProgram& programs) {
  std::string lines;
  for (const Program& program : programs.distinct) {
    lines += rank_ranges(program.ranks) + (program.setup_length > 0 ? "\nsetup:\n" : "\n");
    for (size_t position = 0; position < program.schedule.size(); ++position) {
      if (position == program.setup_length) lines += "step:\n";
      lines += text("  {}\n", line_of_issue(programs, program, program.schedule[position]));
    }
  }
  return lines;
}

}  // namespace shardcheck
