#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "core/tensor/shape.hpp"

namespace shardcheck {

/// A shared handle to a strided view of a buffer, on the host or a device. Whoever allocates a
/// tensor fills it once; after that it never changes, so equal handles mean equal values.
class Tensor {
 public:
  Tensor() = default;

  /// A dense tensor over `storage`.
  Tensor(TensorType type, std::shared_ptr<std::byte> storage);

  /// A dense host tensor, not yet filled.
  static Tensor allocate(TensorType type);

  explicit operator bool() const { return view_ != nullptr; }
  bool operator==(const Tensor&) const = default;
  const void* identity() const { return view_.get(); }

  const TensorType& type() const { return view_->type; }
  DType dtype() const { return view_->type.dtype; }
  const Shape& shape() const { return view_->type.shape; }
  const Shape& strides() const { return view_->strides; }  ///< In elements; 0 where broadcast.
  int ndim() const { return view_->type.ndim(); }
  int64_t count() const { return view_->count; }
  bool is_dense() const { return view_->dense; }

  std::byte* data() const { return view_->storage.get() + view_->offset * size_of(dtype()); }
  template <class T>
  T* data_as() const {
    return reinterpret_cast<T*>(data());
  }

  /// Another view of the same buffer, `offset` elements further on.
  Tensor view(Shape shape, Shape strides, int64_t offset = 0) const;
  Tensor narrow(int dim, Interval interval) const;
  Tensor broadcast_to(const Shape& shape) const;

  /// Its dim i is this tensor's dim `order[i]`.
  Tensor permuted(std::span<const int> order) const;

  /// The same elements in another shape, unless the strides forbid a view.
  std::optional<Tensor> reshaped(const Shape& shape) const;

 private:
  struct View {
    TensorType type;
    Shape strides;
    std::shared_ptr<std::byte> storage;
    int64_t offset = 0;
    int64_t count = 0;
    bool dense = true;
  };

  std::shared_ptr<const View> view_;
};

}  // namespace shardcheck
