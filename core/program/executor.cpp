#include "core/program/executor.hpp"

#include "core/base/error.hpp"

namespace shardcheck {

Executor::Executor(const MeshProgram& programs, int rank)
    : mesh_(&programs.mesh),
      program_(&programs.program(rank)),
      rank_(rank),
      slots_(program_->slot_count) {}

void Executor::run_step(Device& device, Transport& transport, Data& data, Sink& sink) {
  for (begin_step(); !finished();) {
    if (next().call()) {
      SmallVector<Message> messages = pending_calls(device);
      transport.communicate(messages);
      complete_calls(messages, device);
    } else {
      run_local(device, data, sink);
    }
  }
}

void Executor::begin_step() { position_ = ++step_ == 0 ? 0 : program_->setup_length; }

void Executor::run_local(Device& device, Data& data, Sink& sink) {
  for (const int operand : next().operands) operands_.push_back(slot(operand));
  Tensor result = evaluate(device, data, sink);
  operands_.clear();
  finish(std::move(result));
}

Tensor Executor::evaluate(Device& device, Data& data, Sink& sink) {
  const int result = next().result;
  const int microbatch = program_->schedule[position_].microbatch;
  const auto integer = [&](int64_t value) {
    return device.compute(op::Full{0, value}, {}, {DType::int64, {}});
  };
  return std::visit(
      Overloaded{[&](const Op& op) {
                   return device.compute(op, operands_, program_->registers[result].type);
                 },
                 [&](const FusedKernel& kernel) {
                   return device.compute_fused(kernel, operands_, program_->registers[result].type);
                 },
                 [](const Call&) -> Tensor { throw std::logic_error("a call needs a transport"); },
                 [&](const action::Feed& feed) {
                   return device.upload(data.piece(
                       feed.source, piece_region(feed.whole, feed.placement, *mesh_, rank_)));
                 },
                 [&](const action::TakePiece& take) {
                   const int64_t size = operands_[0].shape()[take.dim];
                   return device.take(operands_[0], take.dim,
                                      piece_segments(size, take.cuts, *mesh_, rank_));
                 },
                 [&](const action::PieceStart& piece) {
                   const Segments held = piece_segments(piece.size, piece.cuts, *mesh_, rank_);
                   return integer(held.empty() ? piece.size : held.front().start);
                 },
                 [&](const action::TakeSegments& take) {
                   const int which = take.by_microbatch.size() == 1 ? 0 : microbatch;
                   return device.take(operands_[0], take.dim, take.by_microbatch[which]);
                 },
                 [&](const action::StepNumber&) { return integer(step_); },
                 [&](const action::Move&) { return operands_[0]; },
                 [&](const action::Accumulate&) {
                   const Tensor& so_far = slot(result);
                   return so_far ? device.combine(Function::add, so_far, operands_[0])
                                 : operands_[0];
                 },
                 [](const action::Mark&) { return Tensor(); },
                 [](const action::Halt&) { return Tensor(); },
                 [&](const action::Observe& observe) {
                   sink.observe(observe.probe, microbatch, rank_, device.download(operands_[0]));
                   return Tensor();
                 }},
      next().action);
}

SmallVector<Message> Executor::pending_calls(Device& device) const {
  SmallVector<Message> messages;
  for (size_t position = position_;; ++position) {
    const Instruction& instruction = program_->issued(position);
    const auto operand = [&](size_t index) -> const Tensor& {
      const Register& reg = program_->registers[instruction.operands[index]];
      return slots_[reg.slot(program_->schedule[position].microbatch)];
    };
    messages.push_back({&instruction, instruction.operands.empty() ? Tensor() : operand(0),
                        &program_->registers[instruction.result].type});
    if (instruction.call()->planned_rows) messages.back().set_sizes(operand(1), operand(2), device);
    if (!instruction.call()->grouped_with_next) return messages;
  }
}

void Executor::complete_calls(std::span<Message> messages, Device& device) {
  for (Message& message : messages) {
    if (message.sized) {
      message.result = device.compute_from(op::Pad{message.call().concat_dim}, message.result,
                                           program_->registers[next().result].type);
    }
    finish(std::move(message.result));
  }
}

void Executor::finish(Tensor result) {
  if (const int reg = next().result; reg != no_register) {
    ensure(result && result.type() == program_->registers[reg].type,
           "an instruction's result is not of the planned type");
    slot(reg) = std::move(result);
  }
  const int first = position_ == 0 ? 0 : program_->schedule[position_ - 1].freed_end;
  for (int i = first; i < program_->schedule[position_].freed_end; ++i) {
    slots_[program_->freed[i]] = {};
  }
  ++position_;
}

}  // namespace shardcheck
