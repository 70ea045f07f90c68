#include "checker/values/not_finite.hpp"

#include <cmath>

#include "checker/values/data_feed.hpp"
#include "checker/values/distance.hpp"

namespace shardcheck {
namespace {

InputError cause(const Op& op, const Tensor& result, double worst_operand) {
  if (std::isinf(worst_operand)) {
    return InputError("an infinity meets another, or a zero",
                      "A row that is wholly masked gives this: mask with a large finite number.");
  }
  const auto* map = std::get_if<op::Map>(&op);
  const Function function = map ? map->function : Function::copy;
  if (function == Function::div || std::holds_alternative<op::Reduce>(op)) {
    return InputError(text("it divides by zero, or overflows {}", result.dtype()),
                      "A count is zero on a rank with no rows or no labels: reduce the sum and the "
                      "count over the ranks, and divide afterwards.");
  }
  if (function_info(function).needs_positive) {
    return InputError("its operand is zero or negative",
                      "Keep the operand above zero: add an epsilon, or clamp it.");
  }
  return InputError(text("it overflows {}", result.dtype()),
                    "Scale the operands down, subtract their maximum first, or use a wider type.");
}

// It stops the run as a kernel does on bad input, and so gets the line of the instruction.
class AlertDevice final : public Device {
 public:
  explicit AlertDevice(Device& device) : device_(device) {}

  Tensor allocate(const TensorType& type) override { return device_.allocate(type); }

  void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) override {
    device_.launch(op, operands, result);
    const auto* reduce = std::get_if<op::Reduce>(&op);
    // Padding and the maximum of an empty piece are infinite on purpose.
    if (operands.empty() || std::holds_alternative<op::Pad>(op) ||
        (reduce && reduce->reduction != Reduction::sum))
      return;
    const double made = magnitude(result);
    double given = 0;
    for (const Tensor& operand : std::isfinite(made) ? operands.first(0) : operands)
      given = worse(given, magnitude(operand));
    if ((std::isnan(made) && !std::isnan(given)) || (std::isinf(made) && std::isfinite(given)))
      throw cause(op, result, given);
  }

 private:
  Device& device_;
};

class Discard final : public Sink {
  void observe(int /*probe*/, int /*microbatch*/, int /*rank*/, const Tensor& /*piece*/) override {}
};

}  // namespace

std::optional<InputError> first_non_finite(const Compiled& compiled, const MeshProgram& program,
                                           int last_step, Simulator& simulator) {
  AlertDevice device(simulator.device());
  Discard sink;
  try {
    DataFeed feed(compiled, simulator, device);
    const std::unique_ptr<Run> run = simulator.start_on(program, device);
    for (int step = 0; step <= last_step; ++step) {
      Data data(feed.next());
      run->step(data, sink);
    }
  } catch (const InputError& alert) {
    return alert;
  }
  return std::nullopt;
}

}  // namespace shardcheck
