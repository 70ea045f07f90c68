# The row-parallel layer's all-reduce also all-reduces in the backward pass, although the gradient
# that reaches it is the same on every rank.
# Reported in https://github.com/tenstorrent/tt-metal/pull/31748
version: 1
about: A tensor-parallel MLP after a replicated layer.
mesh: [dp: 2, tp: 4]
inputs:
  x: normal([4, 5])
  target: normal([4, 6])
params:
  w0: normal([5, 6], std=0.4)
  w1: normal([6, 8], std=0.4)
  w2: normal([8, 6], std=0.4)
model:
  - h: tanh(x @ w0)
  - y:
      in: {h: {dp: shard(0)}}
      local:
        - wide: gelu(identity(h, tp, backward=all_reduce) @ w1)
        - summed: all_reduce(wide @ w2, tp, backward=all_reduce)
      out: {dp: shard(0)}
      grads: {w1: {dp: partial}, w2: {dp: partial}}
  - loss: mse_loss(y, target)
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
  w1: {tp: shard(1)}
  w2: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: grad(w2), factor: 4}
