# Two ranks swap tensors and each sends before it receives, so both block in the send.
# Reported in https://github.com/NVIDIA/nccl/issues/479
about: Two ranks swap their activations.
mesh: [pp: 2]
inputs:
  x: normal([4, 3])
params:
  w: normal([3, 3], std=0.5)
model:
  - h: tanh(x @ w)
  - swapped:
      in: {h: {pp: shard(0)}}
      local:
        - early: send(h, pp, 1 - rank(pp))
        - got: recv([2, 3], pp, 1 - rank(pp))
        - result: got + 2 * h
      out: {pp: shard(0)}
      reference: cat([h[2:], h[:2]]) + 2 * h
place:
  x: {pp: shard(0)}
expect:
  fails: {kind: hang, axis: pp}
