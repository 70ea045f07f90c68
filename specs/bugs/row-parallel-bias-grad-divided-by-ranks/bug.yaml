# Each rank adds its share of a replicated bias by an ordinary division, which is right forward but
# also divides the bias gradient, and nothing sums it back.
# Reported in https://github.com/pytorch/torchtitan/pull/4332
version: 1
about: A two-layer MLP whose second layer leaves a partial sum on each tp rank.
mesh: [tp: 4]
inputs:
  x: normal([5, 6])
  target: normal([5, 6])
params:
  w1: normal([6, 8], std=0.4)
  w2: normal([8, 6], std=0.4)
  b2: normal([6], std=0.1)
model:
  - h: silu(x @ w1)
  - y:
      in: {h: {tp: shard(1)}}
      local:
        - share: b2 / size(tp)
        - piece: h @ w2 + share
      out: {tp: partial}
      reference: h @ w2 + b2
  - loss: mse_loss(y, target)
place:
  w1: {tp: shard(1)}
  w2: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: grad(b2), factor: 0.25}
