about: >
  ZeRO-1 by hand. Each rank keeps Adam's state for its slice of the weight, updates that slice, and
  gathers the result. One device runs the built-in Adam.
vars: {lr: 0.01, gathers: true}
mesh: [dp: 4]
inputs:
  x: normal([8, 8])
  target: normal([8, 3])
params:
  w: normal([8, 3], std=0.4)
model:
  - loss: mse_loss(x @ w, target)
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
  m: {dp: shard(0)}
  v: {dp: shard(0)}
train:
  optimizer: adam(lr=lr)
  steps: 3
  state:
    m: zeros([8, 3])
    v: zeros([8, 3])
  update:
    - next(m): 0.9 * m + 0.1 * grad(w)
    - next(v): 0.999 * v + 0.001 * grad(w) ** 2
    - next(w):
        local:
          - t: cast(step() + 1, float64)
          - change: lr * next(m) / (1 - 0.9 ** t) / (sqrt(next(v) / (1 - 0.999 ** t)) + 1e-8)
          - rows: change.shape[0]
          - in_place: w - pad(change, [0, 0, rank(dp) * rows, (size(dp) - 1 - rank(dp)) * rows])
          - result: all_gather(split(w, dp) - change, dp) if gathers else in_place
