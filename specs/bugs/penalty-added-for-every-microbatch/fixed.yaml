about: Gradient accumulation with a penalty on the weight, which only the last microbatch adds.
vars: {batch: 12, last_only: true}
mesh: [dp: 2]
inputs:
  x: normal([batch, 4])
  target: normal([batch, 3])
params:
  w: normal([4, 3], std=0.5)
model:
  - adds_penalty: microbatch() == microbatches() - 1 or not last_only
  - loss: sum((x @ w - target) ** 2) / batch + (0.1 * sum(w ** 2) if adds_penalty else 0)
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
train:
  microbatches: 3
  accumulate: sum
