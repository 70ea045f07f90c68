// A block of queries at a time, so that its scores stay in the cache.
#include <algorithm>
#include <utility>

#include "core/base/parallel.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {
namespace {

constexpr int64_t block_queries = 64;

MatrixStack matrices_of(const Tensor& tensor) {
  const std::optional<MatrixStack> in_place = as_matrices(tensor);
  return in_place ? *in_place : as_matrices(dense_as(tensor, tensor.dtype())).value();
}

// Some queries, and the first keys, among which are all that they see.
struct QueryBlock {
  Interval queries;
  int64_t keys = 0;
};

template <class T>
class BlockedAttention {
 public:
  BlockedAttention(const fused::Attention& attention, const KernelArgs& args)
      : loops_(args.loops.of<T>()),
        q_(matrices_of(args.operands[0])),
        k_(matrices_of(args.operands[1])),
        v_(matrices_of(args.operands[2])),
        mask_(attention.is_masked ? dense_as(args.operands.back(), DType::boolean) : Tensor()),
        heads_(q_.tensor.count() / (q_.rows() * q_.columns())) {
    for (int64_t first = 0; first < q_.rows(); first += block_queries) {
      const Interval queries{first, std::min(block_queries, q_.rows() - first)};
      blocks_.push_back({queries, keys_seen_by(queries)});
    }
    // Zero times a NaN in a hidden key's value is NaN, which must show in the result.
    blocks_.back().keys = k_.rows();
  }

  void forward(const Tensor& result) const {
    const MatrixStack out = matrices_of(result);
    parallel_for(heads_ * int64_t(blocks_.size()), [&](int64_t task) {
      const int64_t head = task / int64_t(blocks_.size());
      const QueryBlock& block = blocks_[task % int64_t(blocks_.size())];
      const Tensor weights = scratch();
      loops_.multiply(matrix_at<T>(out, head).from(block.queries.start, 0),
                      weigh(head, block, weights), matrix_at<const T>(v_, head),
                      {block.queries.length, v_.columns(), block.keys});
    });
  }

  void backward(const Tensor& gradient, const Tensor& result) const {
    const MatrixStack d_out = matrices_of(gradient);
    copy_elements(constant_tensor({result.dtype(), {}}, 0), result);
    int64_t passed = 0;
    const auto part_like = [&](const MatrixStack& operand) {
      const Shape& shape = operand.tensor.shape();
      const int64_t start = std::exchange(passed, passed + operand.tensor.count());
      return matrices_of(result.view(shape, dense_strides(shape), start));
    };
    const MatrixStack d_q = part_like(q_);
    const MatrixStack d_k = part_like(k_);
    const MatrixStack d_v = part_like(v_);
    parallel_for(heads_, [&](int64_t head) {
      const Tensor for_weights = scratch();
      const Tensor for_gradient = scratch();
      for (const QueryBlock& block : blocks_) {
        const auto [first, queries] = block.queries;
        const Matrix<const T> weights = weigh(head, block, for_weights);
        const Matrix<const T> d_rows = matrix_at<const T>(d_out, head).from(first, 0);
        const Matrix<T> d_weights{
            .data = for_gradient.data_as<T>(), .stride = weights.stride, .row_major = true};
        loops_.multiply(
            matrix_at<T>(d_v, head), weights.transposed(), d_rows,
            {.rows = block.keys, .columns = v_.columns(), .terms = queries, .adds = true});
        loops_.multiply(d_weights, d_rows, matrix_at<const T>(v_, head).transposed(),
                        {queries, block.keys, v_.columns()});
        for (int64_t row = 0; row < queries; ++row)
          loops_.softmax_gradient(d_weights.from(row, 0).data, weights.from(row, 0).data,
                                  block.keys);
        const Matrix<const T> d_scores{
            .data = d_weights.data, .stride = d_weights.stride, .row_major = true};
        loops_.multiply(matrix_at<T>(d_q, head).from(first, 0), d_scores,
                        matrix_at<const T>(k_, head), {queries, k_.columns(), block.keys});
        loops_.multiply(
            matrix_at<T>(d_k, head), d_scores.transposed(),
            matrix_at<const T>(q_, head).from(first, 0),
            {.rows = block.keys, .columns = q_.columns(), .terms = queries, .adds = true});
      }
    });
  }

 private:
  const uint8_t* seen_by(int64_t query) const {
    return mask_ ? mask_.data_as<uint8_t>() + query * k_.rows() : nullptr;
  }

  // At least one, so that a query that sees none gets NaN, as from the primitives.
  int64_t keys_seen_by(Interval queries) const {
    if (!mask_) return k_.rows();
    int64_t most = 1;
    for (int64_t query = queries.start + queries.length; query-- > queries.start;) {
      int64_t end = k_.rows();
      for (const uint8_t* seen = seen_by(query); end > most && seen[end - 1] == 0;) --end;
      most = end;
    }
    return most;
  }

  Tensor scratch() const {
    return Tensor::allocate({q_.tensor.dtype(), {block_queries, softmax_room(k_.rows())}});
  }

  Matrix<const T> weigh(int64_t head, const QueryBlock& block, const Tensor& into) const {
    const auto [first, queries] = block.queries;
    const Matrix<T> scores{
        .data = into.data_as<T>(), .stride = softmax_room(block.keys), .row_major = true};
    loops_.multiply(scores, matrix_at<const T>(q_, head).from(first, 0),
                    matrix_at<const T>(k_, head).transposed(), {queries, block.keys, q_.columns()});
    for (int64_t row = 0; row < queries; ++row)
      loops_.softmax(scores.from(row, 0).data, seen_by(first + row), block.keys);
    return {.data = scores.data, .stride = scores.stride, .row_major = true};
  }

  const TypedLoops<T>& loops_;
  MatrixStack q_;
  MatrixStack k_;
  MatrixStack v_;
  Tensor mask_;
  int64_t heads_;
  SmallVector<QueryBlock> blocks_;
};

template <class T>
void run_in(const fused::Attention& attention, const KernelArgs& args) {
  const BlockedAttention<T> blocked(attention, args);
  attention.gives_gradients ? blocked.backward(args.operands[3], args.result)
                            : blocked.forward(args.result);
}

}  // namespace

void run(const fused::Attention& attention, const KernelArgs& args) {
  args.result.dtype() == DType::float32 ? run_in<float>(attention, args)
                                        : run_in<double>(attention, args);
}

}  // namespace shardcheck::kernels
