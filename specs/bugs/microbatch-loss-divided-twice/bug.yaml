# Each microbatch's loss is already divided by the token count of the whole batch, and the schedule
# divides it again by the number of microbatches.
# Reported in https://github.com/areal-project/AReaL/pull/1273
about: A masked token loss, accumulated over four microbatches.
mesh: [dp: 2]
inputs:
  x: normal([16, 5, 4])
  labels: randint([16, 5], 0, 6)
  keep: randint([16, 5], 0, 2)
params:
  w: normal([4, 6], std=0.5)
model:
  - each: cross_entropy(x @ w, labels, reduction="none")
  - loss: sum(each * cast(keep, float)) / kept
place:
  x: {dp: shard(0)}
  labels: {dp: shard(0)}
  keep: {dp: shard(0)}
train:
  optimizer: sgd(lr=0.1)
  before:
    - kept: sum(cast(keep, float))
  microbatches: 4
  accumulate: mean
expect:
  fails: {kind: value, tensor: loss, factor: 0.25}
