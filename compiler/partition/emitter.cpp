#include "compiler/partition/emitter.hpp"

#include <algorithm>

namespace shardcheck {

Emitter::Emitter(SpmdProgram& program, const Graph& graph, const PartitionOptions& options)
    : program_(program), graph_(graph), options_(options) {
  program.origins = graph.origins();
  program.sections.resize(graph.sections().size());
  program.transfers.resize(graph.sections().size());
}

PlacedValue Emitter::new_value(TensorType type, Placement placement) {
  program_.values.push_back(
      {.type = std::move(type),
       .cuts = placement.cuts,
       .storage = context.within_fused_kernel ? Storage::within_fused_kernel : Storage::activation,
       .per_microbatch = !context.in_setup && graph_.sections()[context.section].in_body()});
  return {int(program_.values.size()) - 1, std::move(placement)};
}

SpmdInstruction& Emitter::append(Instruction instruction) {
  const int number = int(program_.instructions.size());
  (context.in_setup ? program_.setup : program_.sections[context.section]).push_back(number);
  if (context.copy_to && !context.in_setup) context.copy_to->push_back(number);
  SpmdInstruction& added =
      program_.instructions.emplace_back(SpmdInstruction{std::move(instruction), context.stages});
  added.moves_param = context.moves_param;
  added.finishes_gradient = context.finishes_gradient;
  return added;
}

PlacedValue Emitter::emit(Action action, const std::vector<PlacedValue>& operands, TensorType type,
                          Placement placement) {
  PlacedValue result = new_value(std::move(type), std::move(placement));
  emit_into(result, std::move(action), operands);
  return result;
}

void Emitter::emit_into(const PlacedValue& result, Action action,
                        const std::vector<PlacedValue>& operands) {
  Instruction instruction{
      .action = std::move(action), .result = result.value, .origin = context.origin};
  for (const PlacedValue& operand : operands) instruction.operands.push_back(operand.value);
  append(std::move(instruction));
}

void Emitter::mark() { emit_into({}, action::Mark{}, {}); }

PlacedValue Emitter::combine(Function function, const PlacedValue& a, const PlacedValue& b) {
  return emit(op::Map{function, arithmetic_type(type(a).dtype)}, {a, b}, type(a), a.placement);
}

PlacedValue Emitter::scalar(double value) {
  return emit(op::Full{value, int64_t(value)}, {}, {DType::float64, {}}, {});
}

PlacedValue Emitter::piece_start(int64_t size, const Cuts& cuts) {
  return emit(action::PieceStart{size, cuts}, {}, {DType::int64, {}}, {});
}

PlacedValue Emitter::scale(const PlacedValue& x, int64_t numerator, int64_t denominator) {
  if (numerator == denominator) return x;
  Origin origin = program_.origins[context.origin];
  origin.op = "scale";
  const Restore as_scale(context.origin, program_.origins.number(origin));
  mark();
  const PlacedValue multiplied =
      numerator == 1 ? x : combine(Function::mul, x, scalar(double(numerator)));
  return denominator == 1 ? multiplied
                          : combine(Function::div, multiplied, scalar(double(denominator)));
}

PlacedValue Emitter::cast(const PlacedValue& x, DType dtype) {
  return emit(op::Map{Function::copy, arithmetic_type(type(x).dtype)}, {x}, {dtype, type(x).shape},
              x.placement);
}

PlacedValue Emitter::call(Call call, const PlacedValue& x, Placement placement, const char* reason,
                          std::vector<PlacedValue> sizes) {
  // MPI and older releases of NCCL cannot reduce in 8 bits.
  if (const DType own = type(x).dtype; is_float8(own) && reduces(call.kind))
    return cast(this->call(std::move(call), cast(x, DType::float32), std::move(placement), reason),
                own);
  refuse_if_manual(call);
  sizes.insert(sizes.begin(), x);
  PlacedValue result = emit(std::move(call), sizes, type(x), std::move(placement));
  program_.instructions.back().reason = reason;
  return result;
}

void Emitter::transfer(const PlacedValue& x, int from, int to, const PlacedValue& result,
                       int after) {
  const bool in_body =
      graph_.sections()[after].in_body() && graph_.sections()[context.section].in_body();
  for (const bool sends : {true, false}) {
    Call call{sends ? Collective::send : Collective::recv, {options_.stage_axis}};
    call.peer = sends ? to : from;
    if (sends) refuse_if_manual(call);
    const int written = sends ? new_value(type(x), x.placement).value : result.value;
    (in_body ? program_.transfers[after] : program_.sections[context.section])
        .push_back(int(program_.instructions.size()));
    program_.instructions.push_back({{.action = call,
                                      .operands = sends ? std::vector{x.value} : std::vector<int>{},
                                      .result = written,
                                      .origin = context.origin,
                                      .reason = "pipeline: it is used on another stage"},
                                     {sends ? from : to}});
  }
}

void Emitter::refuse_if_manual(const Call& call) {
  const auto manual = std::ranges::find_first_of(call.axes, options_.manual_axes);
  if (manual == call.axes.end()) return;
  const Origin& origin = program_.origins[context.origin];
  const auto is_for_same_tensor = [&](const ForbiddenCall& earlier) {
    return earlier.origin.tensor() == origin.tensor();
  };
  if (std::ranges::none_of(program_.forbidden_calls, is_for_same_tensor))
    program_.forbidden_calls.push_back({origin, call.kind, *manual});
}

}  // namespace shardcheck
