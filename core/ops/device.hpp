#pragma once

#include <span>

#include "core/ops/fused.hpp"
#include "core/ops/op.hpp"

namespace shardcheck {

/// Where tensors live and primitives run.
class Device {
 public:
  virtual ~Device() = default;

  /// A dense tensor, not yet filled.
  virtual Tensor allocate(const TensorType& type) = 0;

  /// Fills the dense `result`. `op` is never a view. The work may be queued, so long as later work
  /// and `download` see it done.
  virtual void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) = 0;

  virtual Tensor upload(const Tensor& on_host) { return on_host; }
  virtual Tensor download(const Tensor& on_device) { return on_device; }

  /// False for a device that only counts memory, whose tensors cannot be read.
  virtual bool has_values() const { return true; }

  /// The result of `op`: a view where it can be one, else a new tensor.
  virtual Tensor compute(const Op& op, std::span<const Tensor> operands, const TensorType& type);

  /// Whether it may be given fused kernels. A device that looks at each primitive says no.
  virtual bool fuses() const { return false; }

  /// As `launch` and `compute`, for a device that fuses. `kernel` outlives any queued work.
  virtual void launch_fused(const FusedKernel& kernel, std::span<const Tensor> operands,
                            const Tensor& result);
  virtual Tensor compute_fused(const FusedKernel& kernel, std::span<const Tensor> operands,
                               const TensorType& type);

  Tensor compute_from(const Op& op, const Tensor& operand, const TensorType& type) {
    return compute(op, {&operand, 1}, type);
  }

  Tensor dense(const Tensor& tensor);
  Tensor reshape(const Tensor& tensor, const Shape& shape);
  Tensor take(const Tensor& tensor, int dim, const Segments& segments);

  /// `function` of two tensors, in the type and shape of the first.
  Tensor combine(Function function, const Tensor& a, const Tensor& b);

  /// Turns the sum over `count` ranks into their average. Integers round toward zero.
  Tensor average(const Tensor& sum, int count);
};

}  // namespace shardcheck
