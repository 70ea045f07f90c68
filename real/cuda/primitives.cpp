// Which kernels each primitive needs, and on which views. core/ops/op.hpp says what each computes.
#include <numeric>

#include "core/base/error.hpp"
#include "core/ops/refusals.hpp"
#include "core/tensor/elements.hpp"
#include "real/cuda/cuda_device.hpp"

namespace shardcheck::real {
namespace {

DType wide_type(DType type) { return is_floating(type) ? DType::float64 : DType::int64; }

// The dims that are not in `last`, and then those.
Tensor with_last(const Tensor& tensor, const std::vector<int>& last) {
  std::vector<int> order(tensor.ndim());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](int dim) { return contains(last, dim); });
  order.insert(order.end(), last.begin(), last.end());
  return tensor.permuted(order);
}

class Launcher {
 public:
  Launcher(CudaDevice& device, std::span<const Tensor> operands, const Tensor& result)
      : device_(device), operands_(operands), result_(result) {}

  void operator()(const op::Map& map) const {
    if (map.function == Function::copy) return copy(operands_[0], result_);
    if (divides_integers(map.function) && !is_floating(map.compute))
      refuse_zero_divisors(integers_of(operands_[1]));
    const auto operand = [&](size_t i) {
      return view_of(operands_[i < operands_.size() ? i : 0].broadcast_to(result_.shape()));
    };
    device_.run_kernel(result_.count(), gpu::Map{map.function},
                       {.compute = arithmetic_type(map.compute),
                        .result = view_of(result_),
                        .a = operand(0),
                        .b = operand(1),
                        .c = operand(2)});
  }

  void operator()(const op::Reduce& reduce) const {
    constexpr int64_t span_length = 64;
    const DType type = wide_type(operands_[0].dtype());
    const int64_t rows = result_.count();
    for (Tensor terms = with_last(operands_[0], reduce.dims); terms != result_;) {
      const int64_t length = terms.count() / rows;
      const int64_t spans = std::max<int64_t>(1, (length + span_length - 1) / span_length);
      const Tensor totals = spans == 1 ? result_ : device_.allocate({type, {rows, spans}});
      device_.run_kernel(rows * spans,
                         gpu::ReduceSpans{.reduction = reduce.reduction,
                                          .length = length,
                                          .spans = spans,
                                          .divisor = spans == 1 ? reduce.divisor : 1},
                         {.compute = type, .result = view_of(totals), .a = view_of(terms)});
      terms = totals;
    }
  }

  void operator()(const op::Contract& contract) const {
    contract_by_products(contract, operands_, result_, device_,
                         [&](const MatrixStack& c, const MatrixStack& a, const MatrixStack& b) {
                           device_.multiply(c, a, b);
                         });
  }

  void operator()(const op::GroupedProduct& product) const {
    grouped_by_contractions(product, operands_, result_, device_);
  }

  void operator()(const op::Gather& gather) const {
    const Tensor& table = operands_[0];
    if (table.count() == 0) return fill(result_, 0);
    const Shape& shape = result_.shape();
    device_.run_kernel(result_.count(),
                       gpu::Gather{table.shape()[gather.dim], table.strides()[gather.dim]},
                       {.compute = wide_type(table.dtype()),
                        .result = view_of(result_),
                        .a = view_of(table.narrow(gather.dim, {0, 1}).broadcast_to(shape)),
                        .b = view_of(operands_[1].broadcast_to(shape)),
                        .c = view_of(table)});
  }

  void operator()(const op::ScatterAdd& scatter) const {
    const Tensor& values = operands_[0];
    if (values.count() == 0) return fill(result_, 0);
    const DType type = arithmetic_type(result_.dtype());
    const Tensor sums =
        type == result_.dtype() ? result_ : device_.allocate({type, result_.shape()});
    fill(sums, 0);
    std::vector<int> meeting;
    int64_t length = 1;
    for (int dim = 0; dim < values.ndim(); ++dim) {
      if (dim != scatter.dim && sums.shape()[dim] > 1) continue;
      meeting.push_back(dim);
      length *= values.shape()[dim];
    }
    const auto in_rows = [&](const Tensor& tensor) {
      return view_of(with_last(tensor.broadcast_to(values.shape()), meeting));
    };
    device_.run_kernel(
        values.count() / length,
        gpu::ScatterAdd{length, sums.shape()[scatter.dim], sums.strides()[scatter.dim]},
        {.compute = wide_type(type),
         .result = view_of(sums),
         .a = in_rows(values),
         .b = in_rows(operands_[1]),
         .c = in_rows(sums.narrow(scatter.dim, {0, 1}))});
    if (sums != result_) copy(sums, result_);
  }

  void operator()(const op::Pad& pad) const {
    const Tensor& x = operands_[0];
    const int64_t stride = result_.strides()[pad.dim];
    fill(result_, pad.value);
    copy(x, result_.view(x.shape(), with_dim(result_.strides(), pad.dim, stride * pad.step),
                         pad.start * stride));
  }

  void operator()(const op::Concat& concat) const {
    int64_t start = 0;
    for (const Tensor& part : operands_) {
      const int64_t length = part.shape()[concat.dim];
      copy(part, result_.narrow(concat.dim, {start, length}));
      start += length;
    }
  }

  void operator()(const op::Fold& fold) const {
    const Tensor& windows = operands_[0];
    device_.run_kernel(result_.count(),
                       gpu::Fold{.length = result_.shape()[fold.dim],
                                 .windows = windows.shape()[fold.dim],
                                 .width = windows.shape().back(),
                                 .step = fold.step,
                                 .dilation = fold.dilation},
                       {.compute = wide_type(windows.dtype()),
                        .result = view_of(with_last(result_, {fold.dim})),
                        .a = view_of(with_last(windows, {fold.dim, windows.ndim() - 1}))});
  }

  void operator()(const op::Cumsum& cumsum) const {
    const int64_t length = result_.shape()[cumsum.dim];
    device_.run_kernel(result_.count() / length, gpu::Cumsum{length, cumsum.reverse},
                       in_rows_along(cumsum.dim, result_.dtype()));
  }

  void operator()(const op::TopIndices& top) const {
    constexpr int64_t most_selected = 16;
    const Tensor& x = operands_[0];
    const int64_t length = x.shape()[top.dim];
    const int64_t kept = result_.shape()[top.dim];
    const gpu::Buffers buffers = in_rows_along(top.dim, x.dtype());
    if (kept <= most_selected) {
      device_.run_kernel(x.count() / length, gpu::SelectTop{length, kept, top.largest}, buffers);
    } else {
      device_.run_kernel(x.count(), gpu::RankTop{length, kept, top.largest}, buffers);
    }
  }

  void operator()(const op::Full& full) const {
    device_.run_kernel(result_.count(), gpu::Fill{full.real, full.integer},
                       {.compute = wide_type(result_.dtype()), .result = view_of(result_)});
  }

  void operator()(const op::Iota& /*iota*/) const {
    device_.run_kernel(result_.count(), gpu::Fill{0, 0, 1},
                       {.compute = DType::int64, .result = view_of(result_)});
  }

  void operator()(const op::Literal& literal) const {
    copy(device_.upload(literal.values), result_);
  }

  void operator()(const op::Random& random) const {
    const gpu::View numbers =
        operands_.size() > 1 ? view_of(operands_[1].broadcast_to(result_.shape())) : gpu::View{};
    device_.run_kernel(result_.count(),
                       gpu::Random{.is_normal = random.distribution == op::Distribution::normal,
                                   .key = random.key,
                                   .shift = random.shift,
                                   .scale = random.scale},
                       {.compute = wide_type(result_.dtype()),
                        .result = view_of(result_),
                        .a = view_of(operands_[0]),
                        .b = numbers});
  }

  void operator()(const op::CheckRange& check) const {
    refuse_ids_out_of_range(integers_of(operands_[0]), check.limit);
    copy(operands_[0], result_);
  }

 private:
  // A block's own ids and divisors never reach the reference, so they must be looked at here.
  std::vector<int64_t> integers_of(const Tensor& tensor) const {
    return values_of<int64_t>(device_.download(tensor));
  }
  void copy(const Tensor& from, const Tensor& to) const {
    const gpu::View source = view_of(from.broadcast_to(to.shape()));
    device_.run_kernel(to.count(), gpu::Map{Function::copy},
                       {.compute = arithmetic_type(from.dtype()),
                        .result = view_of(to),
                        .a = source,
                        .b = source,
                        .c = source});
  }

  void fill(const Tensor& tensor, double value) const {
    device_.run_kernel(tensor.count(), gpu::Fill{value},
                       {.compute = DType::float64, .result = view_of(tensor)});
  }

  gpu::Buffers in_rows_along(int dim, DType type) const {
    return {.compute = wide_type(type),
            .result = view_of(with_last(result_, {dim})),
            .a = view_of(with_last(operands_[0], {dim}))};
  }

  CudaDevice& device_;
  std::span<const Tensor> operands_;
  const Tensor& result_;
};

}  // namespace

gpu::View view_of(const Tensor& tensor) {
  if (tensor.count() == 0) return {};
  gpu::View view{tensor.data(), tensor.dtype()};
  // Dims that can be walked as one are merged, since each costs a division for every element.
  for (int dim = tensor.ndim(); dim-- > 0;) {
    const int64_t size = tensor.shape()[dim];
    const int64_t stride = tensor.strides()[dim];
    const int last = view.ndim - 1;
    if (size == 1) continue;
    if (last >= 0 && stride == view.strides[last] * view.sizes[last]) {
      view.sizes[last] *= size;
      continue;
    }
    ensure(view.ndim < most_dims, "a tensor has too many dims");
    view.sizes[view.ndim] = size;
    view.strides[view.ndim++] = stride;
  }
  return view;
}

void launch_primitive(CudaDevice& device, const Op& op, std::span<const Tensor> operands,
                      const Tensor& result) {
  const Launcher launcher(device, operands, result);
  std::visit(
      [&]<class Primitive>(const Primitive& primitive) {
        if constexpr (op::View<Primitive>) {
          throw std::logic_error("a view has no kernel");
        } else {
          launcher(primitive);
        }
      },
      op);
}

}  // namespace shardcheck::real
