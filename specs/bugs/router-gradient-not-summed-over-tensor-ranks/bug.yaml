# The router's scores multiply each rank's partial expert output, so their gradient is partial, but
# it is taken as replicated and never summed.
# Reported in https://github.com/pytorch/torchtitan/issues/2387
about: A replicated router over experts that are cut by tensor parallelism.
mesh: [tp: 2]
inputs:
  x: normal([6, 4])
  target: normal([6, 4])
params:
  router: normal([4, 3])
  up: normal([3, 4, 8], std=0.5)
  down: normal([3, 8, 4], std=0.5)
model:
  - scores: softmax(x @ router, dim=-1)
  - y:
      in: {scores: {tp: replicate}}
      local:
        - hidden: silu(einsum("th,ehf->etf", x, up))
        - mixed: einsum("te,eth->th", scores, hidden @ down)
        - summed: all_reduce(mixed, tp, backward=identity)
      grads: {scores: {tp: replicate}}
  - loss: mse_loss(y, target)
place:
  up: {tp: shard(2)}
  down: {tp: shard(1)}
train:
  optimizer: sgd(lr=0.1)
  steps: 2
expect:
  fails: {kind: replica, tensor: grad(scores), axis: tp}
