# The filter that counts replicated parameters once in the norm also chose which gradients to clip,
# so the layer norm's was clipped on tensor rank 0 alone and its copies drifted apart.
# Reported in https://github.com/microsoft/DeepSpeed/pull/1801
about: A tensor-parallel MLP that clips its own gradients.
vars: {limit: 0.05}
mesh: [tp: 2]
inputs:
  x: normal([6, 4])
  target: normal([6, 4])
params:
  gain: uniform([4], 0.5, 1.5)
  w1: normal([4, 8], std=0.5)
  w2: normal([8, 4], std=0.5)
model:
  - h: gelu(layer_norm(x, gain) @ w1)
  - loss: mse_loss(h @ w2, target)
place:
  w1: {tp: shard(1)}
  w2: {tp: shard(0)}
train:
  after:
    - scale:
        local:
          - sharded: sum(grad(w1) ** 2) + sum(grad(w2) ** 2)
          - counted: sharded + sum(grad(gain) ** 2) if rank(tp) == 0 else sharded
          - ratio: clamp(limit / (sqrt(all_reduce(counted, tp)) + 1e-6), max=1)
    - clipped_w1: grad(w1) * scale
    - clipped_w2: grad(w2) * scale
    - clipped_gain:
        local:
          - result: grad(gain) * scale if rank(tp) == 0 else grad(gain)
expect:
  fails: {kind: replica, tensor: clipped_gain, axis: tp}
