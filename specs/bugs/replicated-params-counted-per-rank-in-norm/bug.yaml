# The squared gradient of every parameter is summed over the tensor-parallel group, so those that
# are replicated count once for each rank.
# Reported in https://github.com/NVIDIA-NeMo/RL/pull/3788
about: A tensor-parallel MLP that computes its own gradient norm.
mesh: [tp: 4]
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
    - norm:
        local:
          - sharded: sum(grad(w1) ** 2) + sum(grad(w2) ** 2)
          - whole: sum(grad(gain) ** 2)
          - total: all_reduce(sharded + whole, tp)
          - root: sqrt(total)
expect:
  fails: {kind: value, tensor: norm}
