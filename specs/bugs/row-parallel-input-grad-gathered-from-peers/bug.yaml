# A hand-written backward multiplies the rank's own output gradient by its own weight and gathers
# the products, where it should gather the output gradient and then multiply.
# Reported in https://github.com/huggingface/nanotron/pull/172
version: 1
about: A row-parallel layer with a scattered output and a hand-written input gradient.
mesh: [tp: 2]
inputs:
  x: normal([6, 5])
  target: normal([6, 5])
params:
  w1: normal([5, 8], std=0.4)
  w2: normal([8, 5], std=0.4)
model:
  - h: gelu(x @ w1)
  - y:
      in: {h: {tp: shard(1)}}
      local:
        - result: reduce_scatter(detach(h) @ w2, tp)
        - route: split(h, tp, backward=all_gather) @ detach(w2)
        - joined: result + (route - detach(route))
      out: {tp: shard(0)}
      reference: h @ w2
  - loss: mse_loss(y, target)
place:
  target: {tp: shard(0)}
  w1: {tp: shard(1)}
  w2: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: grad(h)}
