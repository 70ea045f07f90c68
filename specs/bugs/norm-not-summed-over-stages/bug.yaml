# Each pipeline stage takes the norm of its own layers' gradients, and nothing sums the squares over
# the stages.
# Reported in https://github.com/pytorch/torchtitan/issues/596
about: Two stacked layers, one held by each stage, with a hand-written gradient norm.
mesh: [dp: 2, pp: 2]
inputs:
  x: normal([8, 4])
  target: normal([8, 4])
params:
  layers: normal([2, 4, 4], std=0.5)
model:
  - h: tanh(x @ layers[0])
  - loss: mse_loss(h @ layers[1], target)
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
  layers: {pp: shard(0), dp: shard(1)}
train:
  after:
    - norm:
        local:
          - squares: sum(grad(layers) ** 2)
          - total: all_reduce(squares, dp)
          - root: sqrt(total)
expect:
  fails: {kind: replica, tensor: norm, axis: pp}
