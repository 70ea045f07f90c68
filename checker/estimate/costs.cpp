#include "checker/estimate/costs.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/ops/flops.hpp"
#include "core/program/call_log.hpp"

namespace shardcheck {
namespace {

// The sums of gradients within an op have origins of their own, which differ only in being
// unlisted.
bool are_of_one_op(const Origin& a, const Origin& b) {
  return &a == &b || (a.phase == b.phase && a.location == b.location && a.serves == b.serves);
}

class KernelCosts {
 public:
  KernelCosts(const std::vector<Origin>& origins, const Program& program, const Hardware& hardware)
      : origins_(origins), program_(program), hardware_(hardware), uses_(program.registers.size()) {
    for (size_t reg = 0; reg < uses_.size(); ++reg) uses_[reg].buffer = int(reg);
  }

  std::vector<Cost> run() {
    for (size_t number = 0; number < program_.instructions.size(); ++number) add(int(number));
    std::vector<Cost> costs(program_.instructions.size());
    for (const Kernel& kernel : kernels_) {
      if (!kernel.is_launch) continue;
      costs[kernel.last] = {
          .seconds = seconds_of(kernel), .is_launch = true, .origin = kernel.origin};
    }
    return costs;
  }

 private:
  static constexpr int no_kernel = -1;

  struct Kernel {
    int origin = 0;
    int last = 0;
    bool is_launch = false;
    double seconds_at_peak = 0;  // Of its products.
    double bytes_read = 0;
    double bytes_written = 0;
  };

  struct RegisterUse {
    int buffer = 0;  // The register that it is a view of, or itself.
    int writer = no_kernel;
    int last_reader = no_kernel;
    bool is_written_out = false;
  };

  const Register& reg(int number) const { return program_.registers[number]; }
  double bytes_of(int number) const { return double(reg(number).type.bytes()); }
  int current() const { return int(kernels_.size()) - 1; }

  void add(int number) {
    const Instruction& instruction = program_.instructions[number];
    if (std::holds_alternative<action::Observe>(instruction.action)) return;
    if (instruction.call()) {
      is_open_ = false;
      for (const int operand : instruction.operands) write_out(uses_[operand].buffer);
      return;
    }
    const bool is_mark = std::holds_alternative<action::Mark>(instruction.action);
    if (is_mark || !is_open_ ||
        !are_of_one_op(origins_[kernels_.back().origin], origins_[instruction.origin]))
      kernels_.push_back({.origin = instruction.origin, .is_launch = is_mark});
    is_open_ = true;
    kernels_.back().last = number;
    if (instruction.result == no_register) return;
    if (!instruction.is_alias()) return add_work(instruction);
    const int buffer = uses_[instruction.operands[0]].buffer;
    if (is_persistent(reg(instruction.result).storage)) return write_out(buffer);
    uses_[instruction.result].buffer = buffer;
  }

  void add_work(const Instruction& instruction) {
    Kernel& kernel = kernels_.back();
    const TensorType& type = reg(instruction.result).type;
    kernel.is_launch = true;
    // A lookup reads only the rows that it gives.
    const double most =
        primitive_of<op::Gather>(instruction) ? bytes_of(instruction.result) : HUGE_VAL;
    for (const int operand : instruction.operands) read(operand, most);
    if (std::holds_alternative<action::Accumulate>(instruction.action)) {
      kernel.bytes_read += bytes_of(instruction.result);
      kernel.bytes_written += bytes_of(instruction.result);
      return;
    }
    uses_[instruction.result].writer = current();
    if (const Op* op = std::get_if<Op>(&instruction.action); op && is_product(*op)) {
      const TensorType& left = reg(instruction.operands[0]).type;
      kernel.seconds_at_peak +=
          flops_of(*op, left.shape, type.shape) / hardware_.peak_flops(left.dtype);
    }
  }

  // Attention's scores never reach memory: its backward kernel makes them again.
  void read(int operand, double most) {
    const int buffer = uses_[operand].buffer;
    const bool is_score = reg(operand).storage == Storage::within_fused_kernel &&
                          origins_[kernels_.back().origin].share_of_scores;
    if (is_score || uses_[buffer].writer == current() ||
        std::exchange(uses_[operand].last_reader, current()) == current())
      return;
    kernels_.back().bytes_read += std::min({bytes_of(operand), bytes_of(buffer), most});
    write_out(buffer);
  }

  void write_out(int buffer) {
    RegisterUse& use = uses_[buffer];
    if (use.writer != no_kernel && !std::exchange(use.is_written_out, true))
      kernels_[use.writer].bytes_written += bytes_of(buffer);
  }

  double seconds_of(const Kernel& kernel) const {
    double computing = kernel.seconds_at_peak / hardware_.efficiency;
    if (const std::optional<double>& share = origins_[kernel.origin].share_of_scores) {
      // If its output was kept, recomputation repeats only the scores, which are part of the
      // backward kernel.
      if (kernel.bytes_written == 0) return 0;
      computing *= *share / hardware_.attention_efficiency;
    }
    return std::max(computing, (kernel.bytes_read + kernel.bytes_written) / hardware_.bandwidth);
  }

  const std::vector<Origin>& origins_;
  const Program& program_;
  const Hardware& hardware_;
  std::vector<RegisterUse> uses_;
  std::vector<Kernel> kernels_;
  bool is_open_ = false;  // The last kernel may take more instructions.
};

}  // namespace

bool shares_bucket_with_next(const Instruction& instruction) {
  const Call* call = instruction.call();
  return call && call->grouped_with_next && !call->written && !is_transfer(call->kind);
}

std::vector<Cost> costs_of(const MeshProgram& programs, const Program& program,
                           const Hardware& hardware, Network& network) {
  std::vector<Cost> costs = KernelCosts(programs.origins, program, hardware).run();
  double bytes = 0;
  for (size_t number = 0; number < costs.size(); ++number) {
    const Instruction& instruction = program.instructions[number];
    if (!instruction.call()) continue;
    bytes += double(terms_of(program, instruction, programs.mesh).bytes());
    if (shares_bucket_with_next(instruction)) continue;
    costs[number] = {.seconds = network.seconds(*instruction.call(), std::exchange(bytes, 0)),
                     .is_launch = true,
                     .origin = instruction.origin};
  }
  return costs;
}

}  // namespace shardcheck
