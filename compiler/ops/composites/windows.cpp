#include <cmath>

#include "compiler/ops/composites.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// [..., height, width] -> [..., rows, columns, window height, window width]
Value patches(Value x, Pair size, const Windows& windows, double padding) {
  const int first = x.ndim() - 2;
  for (const int i : {0, 1})
    x = pad_dim(x, first + i, windows.before[i], windows.after[i], "constant", padding);
  for (const int i : {0, 1})
    x = unfold(x, {first + i, windows.stride[i], windows.dilation[i]}, size[i]);
  return x;
}

}  // namespace

Value conv2d(Value x, Value weight, Value bias, const Windows& windows, int64_t groups) {
  if (x.ndim() == 3) return squeeze(conv2d(unsqueeze(x, 0), weight, bias, windows, groups), {0});
  if (x.ndim() != 4 || weight.ndim() != 4 || groups < 1 || x.size(1) % groups != 0 ||
      x.size(1) / groups != weight.size(1) || weight.size(0) % groups != 0) {
    throw InputError(
        text("conv2d cannot take {} with a weight of {} in {}", x.shape(), weight.shape(),
             counted(groups, "group")),
        "the input is [batch, in, height, width] and the weight [out, in / groups, height, width]");
  }
  if (bias && bias.shape() != Shape{weight.size(0)}) {
    throw InputError(
        text("the bias must have the shape [{}], not {}", weight.size(0), bias.shape()));
  }
  const Value seen = patches(x, {weight.size(2), weight.size(3)}, windows, 0);
  const Value product =
      groups == 1 ? einsum("nchwij,ocij->nohw", {seen, weight})
                  : flatten(einsum("ngchwij,gocij->ngohw",
                                   {unflatten(seen, 1, {groups, weight.size(1)}),
                                    unflatten(weight, 0, {groups, weight.size(0) / groups})}),
                            1, 2);
  return bias ? product + unsqueeze(unsqueeze(bias, -1), -1) : product;
}

Value conv1d(Value x, Value weight, Value bias, const Windows& windows, int64_t groups) {
  if ((x.ndim() != 2 && x.ndim() != 3) || weight.ndim() != 3 || groups < 1 ||
      x.size(-2) % groups != 0 || x.size(-2) / groups != weight.size(1) ||
      weight.size(0) % groups != 0) {
    throw InputError(text("conv1d cannot take {} with a weight of {} in {}", x.shape(),
                          weight.shape(), counted(groups, "group")),
                     "the input is [batch, in, length] and the weight [out, in / groups, length]");
  }
  const Windows in_one_row{.stride = {1, windows.stride[1]},
                           .before = {0, windows.before[1]},
                           .after = {0, windows.after[1]},
                           .dilation = {1, windows.dilation[1]}};
  return squeeze(conv2d(unsqueeze(x, -2), unsqueeze(weight, -2), bias, in_one_row, groups),
                 {x.ndim() - 1});
}

Value max_pool2d(Value x, Pair size, Windows windows, bool ceil_mode) {
  if (x.ndim() != 3 && x.ndim() != 4) {
    throw InputError(text("max_pool2d takes [batch, channels, height, width], not {}", x.shape()));
  }
  for (const int i : {0, 1}) {
    if (windows.before[i] > size[i] / 2)
      throw InputError("the padding must be at most half the window");
    if (!ceil_mode) continue;
    // A last, overhanging window is added if it starts before the padding at the end.
    const int64_t length = x.size(i - 2) + windows.before[i];
    const int64_t spare = length + windows.after[i] - (size[i] - 1) * windows.dilation[i] - 1;
    const int64_t last_start =
        (spare + windows.stride[i] - 1) / windows.stride[i] * windows.stride[i];
    if (last_start < length) windows.after[i] += last_start - spare;
  }
  const Value seen = flatten(patches(x, size, windows, -HUGE_VAL), -2, -1);
  const int last = seen.ndim() - 1;
  return squeeze(gather(seen, last, top_indices(seen, last, 1, true)), {last});
}

}  // namespace shardcheck
