about: Every elementwise function and operator, with operands that are cut in different ways.
mesh: [a: 2, b: 3]
inputs:
  x: normal([5, 7])
  ids: randint([5, 7], -6, 7)
params:
  w: uniform([5, 7], 0.5, 2)
  v: normal([7], mean=0.2, std=0.8)
model:
  - u: x * v
  - smooth: exp(u) + log(w) + sqrt(w) + rsqrt(w) + tanh(u) + sigmoid(u) + sin(u) * cos(w)
  - gated: gelu(u) + gelu(u, approximate="tanh") + silu(u) + relu(u) + abs(u)
  - bounded: clamp(u, -0.5, 0.5) + clamp(u, min=w - 1) + maximum(u, w) + minimum(u, 0.1)
  - powers: w ** u + w ** 3 + 2 ** u + u ** 2 - u / w + (-u) % w + detach(u // w)
  - whole: ids // 4 + ids % 4 * (ids & 3) - (ids | 1) + ~ids + abs(ids) ** 2
  - flags: (u > 0) & (u <= w) | ~(u >= 1) & (ids != 0) | (ids == 2) & (u < -1)
  - casts: cast(flags, float) + cast(cast(3 * u, int64), float) + cast(cast(ids, bool), float) + ids / 4
  - steered: scale_grad(u, 3) * detach(w) + where(flags, u, w) + where(u > 0, 1.5, u)
  - plain: u * (min(2, 3) + max([1, 4]) + len(x) + sqrt(4) + 7 // 2 + 7 % 4 + (1 if 1 < 2 < 3 else 0))
  - loss: mean((smooth + gated + bounded + powers + steered + plain) * (casts + whole))
place:
  x: [a, b]
  ids: {b: shard(0)}
  w: {a: shard(1)}
  v: {b: shard(0)}
train:
  optimizer: sgd(lr=0.001, momentum=0.9, dampening=0.1, weight_decay=0.01)
  steps: 3
