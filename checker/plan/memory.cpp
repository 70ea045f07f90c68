#include <algorithm>
#include <utility>

#include "checker/plan/summary.hpp"
#include "core/ops/counting_device.hpp"
#include "core/program/executor.hpp"

namespace shardcheck {
namespace {

// Stands in for everything around one rank.
class StepContext final : public CountingDevice, public Data, public Sink {
 public:
  const Register* result = nullptr;  // Of the instruction being run.

  Tensor compute(const Op& op, std::span<const Tensor> operands, const TensorType& type) override {
    operands_ = operands;
    return Device::compute(op, operands, type);
  }

  // A fused kernel stores no intermediate, but keeps what it would make it from.
  Tensor allocate(const TensorType& type) override {
    if (result->storage != Storage::within_fused_kernel) return arrival(type);
    return {type,
            {static_cast<std::byte*>(nullptr),
             [kept = std::vector(operands_.begin(), operands_.end())](std::byte*) {}}};
  }

  Tensor arrival(const TensorType& type) {
    Tensor made = counted(type);
    recent_peak_ = std::max(recent_peak_, live());
    return made;
  }

  /// The most that was held since the last call.
  double take_recent_peak() { return std::exchange(recent_peak_, live()); }

  Tensor piece(int /*source*/, const Region& /*region*/) override { return arrival(result->type); }
  void observe(int /*probe*/, int /*microbatch*/, int /*rank*/, const Tensor& /*piece*/) override {}

 private:
  std::span<const Tensor> operands_;
  double recent_peak_ = 0;
};

}  // namespace

Memory planned_memory(const MeshProgram& programs, int rank, std::vector<double>* held) {
  const Program& program = programs.program(rank);
  Memory memory;
  for (const Register& reg : program.registers) {
    if (reg.storage == Storage::param) memory.params += double(reg.type.bytes());
    if (reg.storage == Storage::optimizer) memory.optimizer += double(reg.type.bytes());
  }
  StepContext around;
  Executor executor(programs, rank);
  std::vector<bool> has_gradient(program.registers.size());
  for (executor.begin_step(); !executor.finished();) {
    const Instruction& next = executor.next();
    around.result = next.result == no_register ? nullptr : &program.registers[next.result];
    if (next.call()) {
      SmallVector<Message> messages = executor.pending_calls();
      for (Message& message : messages) {
        message.result = message.call().kind == Collective::send
                             ? message.operand
                             : around.arrival(*message.result_type);
      }
      executor.complete_calls(messages);
    } else {
      executor.run_local(around, around, around);
    }
    if (held) held->resize(executor.position(), around.take_recent_peak());
    if (around.result && around.result->storage == Storage::gradient &&
        !has_gradient[next.result]) {
      has_gradient[next.result] = true;
      memory.grads += double(around.result->type.bytes());
    }
    if (programs.origins[next.origin].phase != Phase::update) {
      memory.activations = std::max(
          memory.activations, around.live() - memory.params - memory.optimizer - memory.grads);
    }
  }
  memory.peak = around.peak();
  return memory;
}

}  // namespace shardcheck
