#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "checker/plan/memory_labels.hpp"
#include "checker/plan/summary.hpp"
#include "core/program/executor.hpp"

namespace shardcheck {
namespace {

// A buffer, by the register that it was allocated for.
struct Allocation {
  int reg = 0;
  int microbatch = 0;
  double bytes = 0;
};

// Stands in for everything around one rank: it computes nothing, and counts the live tensors. They
// must not outlive it.
class TensorCounter final : public Device, public Data, public Sink {
 public:
  explicit TensorCounter(const Program& program) : program_(program) {}

  /// What is allocated next is for the result of this issue.
  void turn_to(size_t position) {
    result_ = program_.issued(position).result;
    microbatch_ = program_.schedule[position].microbatch;
  }

  Tensor compute(const Op& op, std::span<const Tensor> operands, const TensorType& type) override {
    operands_ = operands;
    return Device::compute(op, operands, type);
  }

  // A fused kernel stores no intermediate, but keeps what it would make it from.
  Tensor allocate(const TensorType& type) override {
    if (program_.registers[result_].storage != Storage::within_fused_kernel) return counted(type);
    return {type,
            {static_cast<std::byte*>(nullptr),
             [kept = std::vector(operands_.begin(), operands_.end())](std::byte*) {}}};
  }

  /// The result of a call. A gathered param that another microbatch still holds is that copy.
  Tensor arrival(const TensorType& type) {
    if (program_.registers[result_].storage != Storage::gathered_param) return counted(type);
    std::weak_ptr<std::byte>& copy = gathered_[result_];
    const std::shared_ptr<std::byte> buffer = copy.expired() ? new_buffer(type) : copy.lock();
    copy = buffer;
    return {type, buffer};
  }

  bool has_values() const override { return false; }
  void launch(const Op& /*op*/, std::span<const Tensor> /*operands*/,
              const Tensor& /*result*/) override {}
  Tensor piece(int /*source*/, const Region& /*region*/) override {
    return counted(program_.registers[result_].type);
  }
  void observe(int /*probe*/, int /*microbatch*/, int /*rank*/, const Tensor& /*piece*/) override {}

  double live() const { return live_; }
  double peak() const { return peak_; }

  /// The most that was held since the last call.
  double take_recent_peak() { return std::exchange(recent_peak_, live_); }

  /// Complete once every tensor has been freed.
  const std::vector<Allocation>& held_at_peak() const { return held_at_peak_; }

 private:
  Tensor counted(const TensorType& type) { return {type, new_buffer(type)}; }

  // What was live at the peak is what was made by then, and is freed after it.
  std::shared_ptr<std::byte> new_buffer(const TensorType& type) {
    const Allocation made{.reg = result_, .microbatch = microbatch_, .bytes = double(type.bytes())};
    live_ += made.bytes;
    recent_peak_ = std::max(recent_peak_, live_);
    ++allocations_;
    if (live_ > peak_) {
      peak_ = live_;
      allocations_at_peak_ = allocations_;
      held_at_peak_.clear();
    }
    return {nullptr, [this, made, number = allocations_](std::byte* /*unused*/) {
              live_ -= made.bytes;
              if (number <= allocations_at_peak_) held_at_peak_.push_back(made);
            }};
  }

  const Program& program_;
  int result_ = no_register;
  int microbatch_ = 0;
  std::span<const Tensor> operands_;
  std::map<int, std::weak_ptr<std::byte>> gathered_;  // By register.
  double live_ = 0;
  double peak_ = 0;
  double recent_peak_ = 0;
  int64_t allocations_ = 0;
  int64_t allocations_at_peak_ = 0;
  std::vector<Allocation> held_at_peak_;
};

void run_next(Executor& executor, TensorCounter& counter) {
  size_t position = executor.position();
  counter.turn_to(position);
  if (!executor.next().call()) return executor.run_local(counter, counter, counter);
  SmallVector<Message> messages = executor.pending_calls(counter);
  for (Message& message : messages) {
    counter.turn_to(position++);
    message.result = message.call().kind == Collective::send
                         ? message.operand
                         : counter.arrival(*message.result_type);
  }
  executor.complete_calls(messages, counter);
}

void count_step(const MeshProgram& programs, int rank, TensorCounter& counter, Memory& memory,
                std::vector<double>* held) {
  const Program& program = programs.program(rank);
  Executor executor(programs, rank);
  std::vector<bool> has_gradient(program.registers.size());
  bool has_begun_backward = false;
  for (executor.begin_step(); !executor.finished();) {
    const Instruction& next = executor.next();
    const Phase phase = programs.origins[next.origin].phase;
    if (phase == Phase::backward && !std::exchange(has_begun_backward, true))
      memory.kept_for_backward = std::max(counter.live() - memory.params - memory.optimizer, 0.0);
    run_next(executor, counter);
    if (held) held->resize(executor.position(), counter.take_recent_peak());
    if (next.result != no_register && program.registers[next.result].storage == Storage::gradient &&
        !has_gradient[next.result]) {
      has_gradient[next.result] = true;
      memory.grads += double(program.registers[next.result].type.bytes());
    }
    if (phase != Phase::update) {
      memory.activations = std::max(
          memory.activations, counter.live() - memory.params - memory.optimizer - memory.grads);
    }
  }
}

void describe_peak(const std::vector<Allocation>& held, const Program& program,
                   const std::vector<Origin>& origins, Memory& memory) {
  constexpr size_t most_groups = 10;
  const std::vector<MemoryLabel> labels = label_registers(program, origins);
  std::map<int, std::pair<double, std::set<int>>> by_register;
  for (const Allocation& one : held) {
    auto& [bytes, microbatches] = by_register[one.reg];
    bytes += one.bytes;
    microbatches.insert(labels[one.reg].part == &MemoryParts::activations ? one.microbatch : 0);
  }
  std::map<std::pair<std::string, std::string>, std::set<int>> microbatches_of_instance;
  std::map<std::string, TensorGroup> groups;
  for (const auto& [reg, use] : by_register) {
    const auto& [bytes, microbatches] = use;
    memory.at_peak.*labels[reg].part += bytes;
    const std::string name = labels[reg].group_name(origins);
    TensorGroup& group = groups[name];
    group.bytes += bytes;
    std::set<int>& seen = microbatches_of_instance[{name, origins[labels[reg].origin].serves}];
    for (const int microbatch : microbatches) group.count += seen.insert(microbatch).second ? 1 : 0;
  }
  for (const auto& [name, group] : groups)
    memory.largest.push_back({.name = name, .count = group.count, .bytes = group.bytes});
  std::ranges::stable_sort(memory.largest, std::greater(), &TensorGroup::bytes);
  memory.largest.resize(std::min(memory.largest.size(), most_groups));
}

}  // namespace

Memory planned_memory(const MeshProgram& programs, int rank, std::vector<double>* held) {
  const Program& program = programs.program(rank);
  Memory memory;
  for (const Register& reg : program.registers) {
    if (reg.storage == Storage::param || reg.storage == Storage::gathered_param)
      memory.params += double(reg.type.bytes());
    if (reg.storage == Storage::optimizer) memory.optimizer += double(reg.type.bytes());
  }
  TensorCounter counter(program);
  count_step(programs, rank, counter, memory, held);
  memory.peak = counter.peak();
  describe_peak(counter.held_at_peak(), program, programs.origins, memory);
  return memory;
}

}  // namespace shardcheck
