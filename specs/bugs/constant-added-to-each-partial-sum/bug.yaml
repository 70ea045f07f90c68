# A plain number is added to a tensor that is still a partial sum, so it is counted once for each
# rank.
# Reported in https://github.com/pytorch/pytorch/issues/163193
version: 1
about: A squared error divided by a smoothed count of the samples that matter.
mesh: [dp: 2]
inputs:
  x: normal([6, 4])
  weight: uniform([6, 1])
params:
  w: normal([4, 3], std=0.4)
model:
  - count: sum(weight)
  - floored:
      in: {count: {dp: partial}}
      local:
        - raised: count + 1
      out: {dp: partial}
  - loss: sum((x @ w) ** 2 * weight) / floored
place:
  x: {dp: shard(0)}
  weight: {dp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: floored}
