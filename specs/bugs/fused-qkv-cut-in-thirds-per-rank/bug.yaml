# Each rank cuts its shard of a fused projection into query, key and value thirds, so the meaning of
# the weight's columns changes with the tp size.
# Reported in https://github.com/awslabs/slapo/pull/46
version: 1
about: Attention with one fused weight for queries, keys and values.
vars: {heads: 4, width: 2}
mesh: [tp: 2]
inputs:
  x: normal([2, 5, 6])
  target: normal([2, 5, 6])
params:
  w_qkv: normal([6, 3 * heads * width], std=0.4)
  wo: normal([heads * width, 6], std=0.4)
model:
  - y:
      local:
        - qkv: permute(unflatten(x @ w_qkv, 2, [3, -1, width]), [2, 0, 3, 1, 4])
        - mixed: attention(qkv[0], qkv[1], qkv[2], causal=true)
        - summed: all_reduce(flatten(transpose(mixed, 1, 2), 2) @ wo, tp, backward=identity)
  - loss: mse_loss(y, target)
place:
  w_qkv: {tp: shard(1)}
  wo: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: y}
