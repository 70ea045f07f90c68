# The bias of a row-parallel linear layer is added before the all-reduce, so the output holds it
# once for each tp rank.
# Reported in https://github.com/PaddlePaddle/Paddle/pull/35186
version: 1
about: A column-parallel and a row-parallel linear layer, both with a bias.
mesh: [tp: 4]
inputs:
  x: normal([5, 6])
  target: normal([5, 6])
params:
  w1: normal([6, 8], std=0.4)
  b1: normal([8], std=0.1)
  w2: normal([8, 6], std=0.4)
  b2: normal([6], std=0.1)
model:
  - y:
      local:
        - h: gelu(x @ w1 + b1)
        - summed: all_reduce(h @ w2 + b2, tp, backward=identity)
      reference: gelu(x @ w1 + b1) @ w2 + b2
  - loss: mse_loss(y, target)
place:
  w1: {tp: shard(1)}
  b1: {tp: shard(0)}
  w2: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: y}
