# A fused gate and up projection is cut into contiguous column shards and each rank halves its own
# shard, so gate columns are multiplied by gate columns.
# Reported in https://github.com/NVIDIA/Megatron-LM/issues/360
version: 1
about: A gated MLP with one fused weight for its gate and up projections.
mesh: [tp: 2]
inputs:
  x: normal([5, 6])
  target: normal([5, 6])
params:
  w_fused: normal([6, 16], std=0.4)
  w_down: normal([8, 6], std=0.4)
model:
  - y:
      local:
        - pair: unflatten(x @ w_fused, 1, [2, -1])
        - gated: silu(pair[:, 0]) * pair[:, 1]
        - summed: all_reduce(gated @ w_down, tp, backward=identity)
  - loss: mse_loss(y, target)
place:
  w_fused: {tp: shard(1)}
  w_down: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: y}
