#include "compiler/ops/composites.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

Value total(Value x, Reduction reduction = Reduction::sum) {
  return reduce(x, reduction, first_dims(x.ndim()));
}

}  // namespace

Value mse_loss(Value x, Value target, std::string_view reduction) {
  const Value error = x - target;
  require_floating(error);
  const Value squares = error * error;
  if (reduction == "none") return squares;
  return total(squares, reduction == "mean" ? Reduction::avg : Reduction::sum);
}

// Over sharded classes, the maximum, the sum of exponentials and the label's logit are each
// partial, which gives Megatron's three all_reduces by the general rules.
Value cross_entropy(Value logits, Value labels, int64_t ignore_index, std::string_view reduction,
                    double smoothing) {
  Graph& graph = *logits.graph;
  if (logits.ndim() == 0 ||
      labels.shape() != Shape(logits.shape().begin(), logits.shape().end() - 1)) {
    throw InputError(
        text("labels of shape {} do not fit logits of shape {}", labels.shape(), logits.shape()),
        "the classes are the last dim of the logits, and the labels have the other dims");
  }
  if (smoothing < 0 || smoothing > 1) throw InputError("`label_smoothing` must be from 0 to 1");
  const int classes = logits.dim(-1);
  const Value counts = map(Function::ne, {labels, integer_constant(graph, ignore_index)});
  const Value label =
      checked_index(where(counts, labels, integer_constant(graph, 0)), logits.size(classes));

  const Value wide = widened(logits);
  const Value shifted = wide - reduce(detach(wide), Reduction::max, {classes}, true);
  const Value log_total =
      map(Function::log, {reduce(map(Function::exp, {shifted}), Reduction::sum, {classes})});
  Value target = squeeze(gather(shifted, classes, unsqueeze(label, -1)), {classes});
  if (smoothing > 0) {
    const Value all = reduce(shifted, Reduction::sum, {classes});
    target = target * (1 - smoothing) + all * (smoothing / double(logits.size(classes)));
  }
  Value loss = where(counts, log_total - target, number(graph, 0));
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = loss / total(counts);
  return cast(loss, logits.dtype());
}

}  // namespace shardcheck
