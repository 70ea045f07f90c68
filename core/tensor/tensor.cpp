#include "core/tensor/tensor.hpp"

#include "core/base/error.hpp"
#include "core/base/platform/host_memory.hpp"

namespace shardcheck {

Tensor::Tensor(TensorType type, std::shared_ptr<std::byte> storage) {
  Shape strides = dense_strides(type.shape);
  const int64_t count = type.count();
  view_ = std::make_shared<View>(View{.type = std::move(type),
                                      .strides = std::move(strides),
                                      .storage = std::move(storage),
                                      .offset = 0,
                                      .count = count,
                                      .dense = true});
}

Tensor Tensor::allocate(TensorType type) {
  std::shared_ptr<std::byte> storage = allocate_host(size_t(type.bytes()));
  return {std::move(type), std::move(storage)};
}

Tensor Tensor::view(Shape shape, Shape strides, int64_t offset) const {
  int64_t count = 1;
  bool dense = true;
  for (size_t dim = shape.size(); dim-- > 0;) {
    dense = dense && (shape[dim] == 1 || strides[dim] == count);
    count *= shape[dim];
  }
  Tensor result;
  result.view_ = std::make_shared<View>(View{.type = {dtype(), std::move(shape)},
                                             .strides = std::move(strides),
                                             .storage = view_->storage,
                                             .offset = count == 0 ? 0 : view_->offset + offset,
                                             .count = count,
                                             .dense = dense || count == 0});
  return result;
}

Tensor Tensor::narrow(int dim, Interval interval) const {
  if (interval.length == shape()[dim]) return *this;
  return view(with_dim(shape(), dim, interval.length), strides(), interval.start * strides()[dim]);
}

Tensor Tensor::broadcast_to(const Shape& target) const {
  if (shape() == target) return *this;
  Shape stretched(target.size());
  const size_t lead = target.size() - shape().size();
  for (size_t dim = 0; dim < shape().size(); ++dim) {
    stretched[lead + dim] = shape()[dim] == 1 ? 0 : strides()[dim];
  }
  return view(target, std::move(stretched));
}

Tensor Tensor::permuted(std::span<const int> order) const {
  Shape sizes(order.size());
  Shape steps(order.size());
  for (size_t dim = 0; dim < order.size(); ++dim) {
    sizes[dim] = shape()[order[dim]];
    steps[dim] = strides()[order[dim]];
  }
  return view(std::move(sizes), std::move(steps));
}

std::optional<Tensor> Tensor::reshaped(const Shape& target) const {
  ensure(element_count(target) == count(), "a reshape changes the number of elements");
  if (shape() == target) return *this;
  if (is_dense()) return view(target, dense_strides(target));
  // Walk both shapes from the inside. Each new dim must lie within one evenly strided run.
  Shape result(target.size());
  int source = ndim() - 1;
  int64_t run = 1;
  int64_t stride = 1;
  for (size_t dim = target.size(); dim-- > 0;) {
    for (; run % target[dim] != 0; --source) {
      if (shape()[source] == 1) continue;
      if (run == 1) stride = strides()[source];
      if (strides()[source] != stride * run) return std::nullopt;
      run *= shape()[source];
    }
    result[dim] = stride;
    stride *= target[dim];
    run /= target[dim];
  }
  return view(target, std::move(result));
}

}  // namespace shardcheck
