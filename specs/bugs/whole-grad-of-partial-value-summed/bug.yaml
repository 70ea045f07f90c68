# The gradient of a partial sum is whole on every rank, but on leaving per-rank code it is labelled
# partial like the forward value and is summed over the ranks.
# Reported in https://github.com/pytorch/pytorch/pull/173454
version: 1
about: A per-rank rescaling of a row-parallel layer's output before it is reduced.
mesh: [tp: 2]
inputs:
  x: normal([5, 6])
  target: normal([5, 4])
params:
  w: normal([6, 4], std=0.4)
model:
  - y: x @ w
  - scaled:
      in: {y: {tp: partial}}
      local:
        - piece: y * 0.3
      out: {tp: partial}
      grads: {y: {tp: partial}}
  - loss: mse_loss(scaled, target)
place:
  x: {tp: shard(1)}
  w: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: grad(y), factor: 2}
