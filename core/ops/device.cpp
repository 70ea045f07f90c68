#include "core/ops/device.hpp"

#include <array>
#include <stdexcept>

namespace shardcheck {
namespace {

std::optional<Tensor> view_of(const Op& op, const Tensor& x, const Shape& shape) {
  if (std::holds_alternative<op::Reshape>(op)) return x.reshaped(shape);
  if (const auto* arrange = std::get_if<op::Arrange>(&op)) {
    Shape strides(shape.size());
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (arrange->sources[dim] >= 0) strides[dim] = x.strides()[arrange->sources[dim]];
    }
    return x.view(shape, std::move(strides));
  }
  Shape strides = x.strides();
  if (const auto* slice = std::get_if<op::Slice>(&op)) {
    strides[slice->dim] *= slice->step;
    return x.view(shape, std::move(strides), slice->start * x.strides()[slice->dim]);
  }
  const auto& unfold = std::get<op::Unfold>(op);
  strides.push_back(strides[unfold.dim] * unfold.dilation);
  strides[unfold.dim] *= unfold.step;
  return x.view(shape, std::move(strides));
}

}  // namespace

Tensor Device::compute(const Op& op, std::span<const Tensor> operands, const TensorType& type) {
  if (is_view(op)) {
    if (std::optional<Tensor> view = view_of(op, operands[0], type.shape)) return *view;
    return dense(operands[0]).view(type.shape, dense_strides(type.shape));
  }
  Tensor result = allocate(type);
  launch(op, operands, result);
  return result;
}

void Device::launch_fused(const FusedKernel& /*kernel*/, std::span<const Tensor> /*operands*/,
                          const Tensor& /*result*/) {
  throw std::logic_error("a fused kernel reaches a device that does not fuse");
}

Tensor Device::compute_fused(const FusedKernel& kernel, std::span<const Tensor> operands,
                             const TensorType& type) {
  Tensor result = allocate(type);
  launch_fused(kernel, operands, result);
  return result;
}

Tensor Device::dense(const Tensor& tensor) {
  if (tensor.is_dense()) return tensor;
  return compute_from(op::Map{Function::copy, arithmetic_type(tensor.dtype())}, tensor,
                      tensor.type());
}

Tensor Device::reshape(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  return compute_from(op::Reshape{}, tensor, {tensor.dtype(), shape});
}

Tensor Device::take(const Tensor& tensor, int dim, const Segments& segments) {
  const auto typed = [&](int64_t length) {
    return TensorType{tensor.dtype(), with_dim(tensor.shape(), dim, length)};
  };
  const auto slice = [&](Interval interval) {
    if (interval.length == tensor.shape()[dim]) return tensor;
    return compute_from(op::Slice{dim, interval.start}, tensor, typed(interval.length));
  };
  if (segments.size() <= 1) return slice(segments.empty() ? Interval{} : segments.front());
  SmallVector<Tensor> parts;
  for (const Interval& interval : segments) parts.push_back(slice(interval));
  return compute(op::Concat{dim}, parts, typed(total_length(segments)));
}

Tensor Device::combine(Function function, const Tensor& a, const Tensor& b) {
  return compute(op::Map{function, arithmetic_type(a.dtype())}, std::array{a, b}, a.type());
}

Tensor Device::average(const Tensor& sum, int count) {
  return combine(Function::div, sum, compute(op::Full{0, count}, {}, {DType::int64, {}}));
}

}  // namespace shardcheck
