#include "core/ops/matrix_product.hpp"

#include <algorithm>
#include <array>

#include "core/mesh/mesh.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

using Labels = SmallVector<int>;

int position(std::span<const int> labels, int label) {
  return int(std::find(labels.begin(), labels.end(), label) - labels.begin());
}

struct Layout {
  Labels batch;
  Labels rows;
  Labels columns;

  Labels all() const {
    Labels labels = batch;
    labels.insert(labels.end(), rows.begin(), rows.end());
    labels.insert(labels.end(), columns.begin(), columns.end());
    return labels;
  }
};

Tensor relabelled(const Tensor& tensor, std::span<const int> from, std::span<const int> to) {
  Labels order(to.size());
  for (size_t dim = 0; dim < to.size(); ++dim) order[dim] = position(from, to[dim]);
  return tensor.permuted(order);
}

// `ordered` has its dims as `layout.all()` lists them.
std::optional<MatrixStack> as_matrices(const Tensor& ordered, const Layout& layout) {
  const auto rows_begin = ordered.shape().begin() + int(layout.batch.size());
  const auto columns_begin = rows_begin + int(layout.rows.size());
  const int64_t rows = element_count({rows_begin, columns_begin});
  const int64_t columns = element_count({columns_begin, ordered.shape().end()});
  Shape shape(ordered.shape().begin(), rows_begin);
  shape.insert(shape.end(), {rows, columns});
  const std::optional<Tensor> merged = ordered.reshaped(shape);
  return merged ? shardcheck::as_matrices(*merged) : std::nullopt;
}

MatrixStack operand_matrices(const Tensor& operand, std::span<const int> labels,
                             const Layout& layout, DType type, Device& device) {
  const Tensor ordered = relabelled(operand, labels, layout.all());
  std::optional<MatrixStack> matrices;
  if (type == operand.dtype()) matrices = as_matrices(ordered, layout);
  if (matrices) return *matrices;
  const Tensor copy =
      device.compute_from(op::Map{Function::copy, type}, ordered, {type, ordered.shape()});
  return as_matrices(copy, layout).value();
}

}  // namespace

std::optional<MatrixStack> as_matrices(const Tensor& tensor) {
  const int64_t rows = tensor.shape()[tensor.ndim() - 2];
  const int64_t columns = tensor.shape().back();
  const int64_t down = tensor.strides()[tensor.ndim() - 2];
  const int64_t across = tensor.strides().back();
  if ((across == 1 || columns == 1) && (down >= columns || rows == 1)) {
    return MatrixStack{
        .tensor = tensor, .row_major = true, .leading_stride = rows == 1 ? columns : down};
  }
  if ((down == 1 || rows == 1) && (across >= rows || columns == 1)) {
    return MatrixStack{
        .tensor = tensor, .row_major = false, .leading_stride = columns == 1 ? rows : across};
  }
  return std::nullopt;
}

void contract_by_products(const op::Contract& contract, std::span<const Tensor> operands,
                          const Tensor& result, Device& device, MatrixProduct multiply) {
  if (result.count() == 0) return;
  if (operands[0].count() == 0) return device.launch(op::Full{}, {}, result);
  // The operand that has the result's last dim goes on the right, which makes `c` row-major.
  const bool swapped =
      !contract.result.empty() && !contains(contract.right, contract.result.back());
  const std::vector<int>& left = swapped ? contract.right : contract.left;
  const std::vector<int>& right = swapped ? contract.left : contract.right;
  Layout product;
  for (const int label : contract.result) {
    const bool in_left = contains(left, label);
    (in_left && contains(right, label) ? product.batch
     : in_left                         ? product.rows
                                       : product.columns)
        .push_back(label);
  }
  Labels summed(left.begin(), left.end());
  summed.erase(std::remove_if(summed.begin(), summed.end(),
                              [&](int label) { return contains(contract.result, label); }),
               summed.end());
  const DType type = arithmetic_type(result.dtype());
  const MatrixStack a = operand_matrices(operands[swapped ? 1 : 0], left,
                                         {product.batch, product.rows, summed}, type, device);
  const MatrixStack b = operand_matrices(operands[swapped ? 0 : 1], right,
                                         {product.batch, summed, product.columns}, type, device);

  const Tensor ordered = relabelled(result, contract.result, product.all());
  const std::optional<MatrixStack> direct = as_matrices(ordered, product);
  if (direct && direct->row_major && type == result.dtype()) return multiply(*direct, a, b);
  const Tensor scratch = device.allocate({type, ordered.shape()});
  multiply(as_matrices(scratch, product).value(), a, b);
  device.launch(op::Map{Function::copy, type},
                std::array{relabelled(scratch, product.all(), contract.result)}, result);
}

void grouped_by_contractions(const op::GroupedProduct& product, std::span<const Tensor> operands,
                             const Tensor& result, Device& device) {
  device.launch(op::Full{}, {}, result);
  const Tensor& stack = product.sums_rows ? result : operands[1];
  const std::vector<int64_t> groups = values_of<int64_t>(device.download(operands[2]));
  for (auto first = groups.begin(), end = first; first != groups.end(); first = end) {
    const int64_t group = *first;
    end = std::find_if(first, groups.end(), [&](int64_t other) { return other != group; });
    if (group < 0 || group >= stack.shape()[0]) continue;
    const Interval rows{first - groups.begin(), end - first};
    const Tensor matrix =
        stack.view({stack.shape()[1], stack.shape()[2]}, {stack.strides()[1], stack.strides()[2]},
                   group * stack.strides()[0]);
    const Tensor x = operands[0].narrow(0, rows);
    if (product.sums_rows) {
      device.launch(op::Contract{{0, 1}, {0, 2}, {1, 2}},
                    std::array{x, operands[1].narrow(0, rows)}, matrix);
    } else {
      device.launch(op::Contract{{0, 2}, {1, 2}, {0, 1}}, std::array{x, matrix},
                    result.narrow(0, rows));
    }
  }
}

}  // namespace shardcheck
