about: Every reduction, product and lookup, over dims that are cut.
mesh: [a: 2, b: 3]
inputs:
  x: normal([4, 5, 6])
  ids: randint([4, 3], 0, 5)
params:
  w: normal([5, 6])
  m: normal([6, 6], std=0.4)
  bias: load("values.npy")
model:
  - u: x * w
  - sums: sum(u, [0, 2]) + mean(u, [0, -1]) + var(u, [0, 2]) + var(u, [0, 2], correction=0)
  - extremes: amax(u, 1) + amin(u, 1) + logsumexp(u, 1)
  - best: argmax(u, 2) + argmax(u) + sum(argmax(u, 0, keepdim=true), -1)
  - running: cumsum(u, 1)
  - top: topk(u, 2)
  - least: topk(u, 3, dim=1, largest=false)[0]
  - product: matmul(u, m) + u @ m.T + (u @ m[0])[..., none] + (w[:, 0] @ u)[:, none]
  - layer: linear(u, m, bias)
  - mixed: einsum("bsh,hk,sk->kb", u, m, w) + einsum("ii->i", m)[:, none] + einsum("...h,sh", u, w)[0, 0, 0]
  - rows: embedding(ids, w) + embedding(ids, w, padding_idx=2)
  - chosen: gather(u, 1, expand(ids[..., none], [4, 3, 4]))
  - encoded: one_hot(ids, 5)
  - loss: >
      mean(sums ** 2) + mean(extremes ** 2) + mean(running ** 2) + mean(top[0] ** 2) + mean(least ** 2)
      + mean(product * layer) + mean(mixed ** 2) / 100 + mean(rows ** 3) + mean(chosen ** 2)
place:
  x: [a, b, null]
  w: {a: shard(1), b: shard(0)}
  m: {a: shard(0)}
  ids: {a: shard(0)}
train:
  optimizer: adam(lr=0.01, weight_decay=0.1, amsgrad=true)
  clip_grad_norm: 0.5
  steps: 3
