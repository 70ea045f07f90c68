#pragma once

#include <span>
#include <vector>

#include "core/program/backend.hpp"
#include "core/program/message.hpp"

namespace shardcheck {

/// Carries one rank's calls.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Makes a call, or several grouped ones, and gives each message its result.
  virtual void communicate(std::span<Message> messages) = 0;
};

/// Runs one rank's program. It keeps the rank's tensors, frees each after its last use, and keeps
/// params and optimizer state from step to step. It computes only through a Device, reads only the
/// Data, and reports only to a Sink, so the simulator, real ranks and the count of memory share it.
/// `programs` must outlive it.
///
/// A real rank calls `run_step`. A scheduler of many ranks takes each to its next call:
///
///   executor.begin_step();
///   while (!executor.finished() && !executor.next().call()) executor.run_local(device, data,
///   sink);
///
/// Once all of a group is there, it fills in the results of their `pending_calls()`, and hands
/// them to `complete_calls`.
class Executor {
 public:
  Executor(const MeshProgram& programs, int rank);

  /// Runs the next training step to its end.
  void run_step(Device& device, Transport& transport, Data& data, Sink& sink);

  // The same, an instruction at a time, for a scheduler that steps many ranks.

  void begin_step();
  bool finished() const { return position_ == program_->schedule.size(); }
  size_t position() const { return position_; }
  const Instruction& next() const { return program_->issued(position_); }

  /// Runs the next instruction, which does not communicate.
  void run_local(Device& device, Data& data, Sink& sink);

  /// The next instruction's call, with those that are grouped with it.
  SmallVector<Message> pending_calls(Device& device) const;

  /// Takes their results and moves past them.
  void complete_calls(std::span<Message> messages, Device& device);

 private:
  Tensor& slot(int reg) {
    return slots_[program_->registers[reg].slot(program_->schedule[position_].microbatch)];
  }
  Tensor evaluate(Device& device, Data& data, Sink& sink);
  void finish(Tensor result);

  const Mesh* mesh_;
  const Program* program_;
  int rank_;
  int step_ = -1;
  size_t position_ = 0;
  std::vector<Tensor> slots_;
  std::vector<Tensor> operands_;
};

}  // namespace shardcheck
