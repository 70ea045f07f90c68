# A metric's sum and its sample count are both averaged over the ranks, but the count is an integer
# and is rounded down, so uneven ranks inflate the metric.
# Reported in https://github.com/Lightning-AI/pytorch-lightning/issues/21838
about: An epoch metric from a sum and a count, each averaged over the ranks.
mesh: [dp: 4]
inputs:
  x: normal([10, 4])
  target: normal([10, 2])
params:
  w: normal([4, 2], std=0.5)
model:
  - errors: mean((x @ w - target) ** 2, dim=1)
  - metric:
      in: {errors: {dp: shard(0)}}
      local:
        - seen: sum(cast(ones_like(errors), int64))
        - count: all_reduce(seen, dp, op=avg)
        - result: all_reduce(sum(errors), dp, op=avg) / cast(count, float)
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
expect:
  fails: {kind: value, tensor: metric, factor: 1.25}
