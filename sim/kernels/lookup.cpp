#include "core/base/parallel.hpp"
#include "core/ops/refusals.hpp"
#include "core/tensor/elements.hpp"
#include "core/tensor/half.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {
namespace {

// Pairs each element of `picked` with the element of `table` that its index names.
class Lookup {
 public:
  Lookup(const Tensor& table, const Tensor& index, const Tensor& picked, int dim)
      : picked_(picked),
        index_(index.broadcast_to(picked.shape())),
        table_strides_(table.strides()),
        limit_(table.shape()[dim]),
        jump_(table.strides()[dim]) {
    for (int other = 0; other < table.ndim(); ++other) {
      if (other == dim || table.shape()[other] == 1) table_strides_[other] = 0;
    }
  }

  int64_t row_length() const { return picked_.shape().back(); }
  int64_t row_count() const { return picked_.count() / row_length(); }

  /// Calls `visit(offset in picked, offset in table or -1)` along one row of `picked`.
  template <class Visit>
  void for_row(int64_t row, const Visit& visit) const {
    const auto start = [&](const Shape& strides) {
      return offset_of(row, picked_.shape(), strides, picked_.ndim() - 1);
    };
    const int64_t* ids = index_.data_as<int64_t>() + start(index_.strides());
    const int64_t in_picked = start(picked_.strides());
    const int64_t in_table = start(table_strides_);
    const int64_t picked_step = picked_.strides().back();
    const int64_t table_step = table_strides_.back();
    const int64_t id_step = index_.strides().back();
    for (int64_t i = 0, length = row_length(); i < length; ++i) {
      const int64_t id = ids[i * id_step];
      visit(in_picked + i * picked_step,
            id >= 0 && id < limit_ ? in_table + i * table_step + id * jump_ : -1);
    }
  }

 private:
  Tensor picked_;
  Tensor index_;
  Shape table_strides_;
  int64_t limit_;
  int64_t jump_;
};

}  // namespace

void run(const op::Gather& gather, const KernelArgs& args) {
  const Lookup lookup(args.operands[0], args.operands[1], args.result, gather.dim);
  with_stored_type(args.result.dtype(), [&](auto zero) {
    const auto* table = args.operands[0].data_as<decltype(zero)>();
    auto* picked = args.result.data_as<decltype(zero)>();
    parallel_ranges(
        lookup.row_count(), 1 + grain / lookup.row_length(), [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) {
            lookup.for_row(
                row, [&](int64_t to, int64_t from) { picked[to] = from < 0 ? zero : table[from]; });
          }
        });
  });
}

// Picks from each leaf, and applies the chain only to what was picked.
void run(const fused::Gather& gather, const KernelArgs& args) {
  const Chain& chain = gather.chain;
  Device& device = args.device;
  const auto picked_from = [&](const Tensor& leaf) {
    return device.compute(gather.gather,
                          std::array{leaf.broadcast_to(chain.shape), args.operands.back()},
                          {leaf.dtype(), args.result.shape()});
  };
  SmallVector<Tensor> leaves;
  for (const Tensor& leaf : args.operands.first(args.operands.size() - 1))
    leaves.push_back(picked_from(leaf));
  const Tensor values = device.compute_fused(fused::Map{chain}, leaves, args.result.type());
  const Tensor is_in_range = picked_from(constant_tensor({chain.compute, {}}, 1));
  device.launch(op::Map{Function::where, chain.compute},
                std::array{is_in_range, values, constant_tensor({chain.compute, {}}, 0)},
                args.result);
}

void run(const op::ScatterAdd& scatter, const KernelArgs& args) {
  const DType type = arithmetic_type(args.result.dtype());
  const bool direct = type == args.result.dtype();
  const Tensor sums = direct ? args.result : Tensor::allocate({type, args.result.shape()});
  const Tensor values = direct ? args.operands[0] : dense_as(args.operands[0], type);
  copy_elements(constant_tensor({type, {}}, 0), sums);
  if (values.count() > 0) {
    const Lookup lookup(sums, args.operands[1], values, scatter.dim);
    with_arithmetic_type(type, [&](auto zero) {
      auto* table = sums.data_as<decltype(zero)>();
      const auto* added = values.data_as<decltype(zero)>();
      for (int64_t row = 0; row < lookup.row_count(); ++row) {
        lookup.for_row(row, [&](int64_t from, int64_t to) {
          if (to >= 0) table[to] = apply(Function::add, table[to], added[from], zero);
        });
      }
    });
  }
  if (!direct) copy_elements(sums, args.result);
}

void run(const op::CheckRange& check, const KernelArgs& args) {
  copy_elements(args.operands[0], args.result);
  refuse_ids_out_of_range({args.result.data_as<int64_t>(), size_t(args.result.count())},
                          check.limit);
}

}  // namespace shardcheck::kernels
