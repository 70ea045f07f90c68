// Kernels that lay their operands into a larger result.
#include "core/tensor/elements.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {
namespace {

Tensor strided_slice(const Tensor& tensor, int dim, int64_t start, int64_t step, int64_t length) {
  const int64_t stride = tensor.strides()[dim];
  return tensor.view(with_dim(tensor.shape(), dim, length),
                     with_dim(tensor.strides(), dim, stride * step), start * stride);
}

}  // namespace

void run(const op::Pad& pad, const KernelArgs& args) {
  const Tensor& x = args.operands[0];
  copy_elements(constant_tensor({x.dtype(), {}}, pad.value), args.result);
  copy_elements(x, strided_slice(args.result, pad.dim, pad.start, pad.step, x.shape()[pad.dim]));
}

void run(const op::Concat& concat, const KernelArgs& args) {
  int64_t start = 0;
  for (const Tensor& part : args.operands) {
    const int64_t length = part.shape()[concat.dim];
    copy_elements(part, args.result.narrow(concat.dim, {start, length}));
    start += length;
  }
}

void run(const op::Fold& fold, const KernelArgs& args) {
  const Tensor& windows = args.operands[0];
  const DType type = arithmetic_type(windows.dtype());
  const Tensor sums = Tensor::allocate({type, args.result.shape()});
  copy_elements(constant_tensor({type, {}}, 0), sums);
  const Shape shape(windows.shape().begin(), windows.shape().end() - 1);
  const Shape strides(windows.strides().begin(), windows.strides().end() - 1);
  const Tensor added = Tensor::allocate({type, shape});
  for (int64_t k = 0; k < windows.shape().back(); ++k) {
    const Tensor target =
        strided_slice(sums, fold.dim, k * fold.dilation, fold.step, shape[fold.dim]);
    const std::array terms{target, windows.view(shape, strides, k * windows.strides().back())};
    args.device.launch(op::Map{Function::add, type}, terms, added);
    copy_elements(added, target);
  }
  copy_elements(sums, args.result);
}

}  // namespace shardcheck::kernels
