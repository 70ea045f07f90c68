# A cross-correlation matrix is summed by the plain in-place all-reduce, which autograd treats as an
# identity, so after gradient averaging the gradient is too small by the number of ranks.
# Reported in https://github.com/lightly-ai/lightly/issues/1977
version: 1
about: A redundancy-reduction loss on the cross-correlation of two views.
vars: {samples: 8}
mesh: [dp: 2]
inputs:
  view1: normal([samples, 5])
  view2: normal([samples, 5])
params:
  w: normal([5, 3], std=0.4)
model:
  - loss:
      local:
        - first: tanh(view1 @ w)
        - second: tanh(view2 @ w)
        - correlation: all_reduce(first.T @ second / samples, dp, backward=identity)
        - diagonal: cast(arange(3)[:, none] == arange(3), float)
        - penalty: sum((correlation - diagonal) ** 2 * (0.1 + 0.9 * diagonal))
      grads: {w: {dp: partial(avg)}}
place:
  view1: {dp: shard(0)}
  view2: {dp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: grad(w), factor: 0.5}
