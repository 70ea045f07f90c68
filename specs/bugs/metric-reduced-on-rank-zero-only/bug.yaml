# A validation metric is logged on rank 0 alone, but logging reduces it over all ranks, so rank 0
# waits for ranks that never come.
# Reported in https://github.com/dvl-tum/center-group/pull/2
about: A validation pass that logs its loss.
mesh: [dp: 4]
inputs:
  x: normal([8, 4])
  target: normal([8, 3])
params:
  w: normal([4, 3], std=0.5)
model:
  - y: x @ w
  - logged:
      in: {y: {dp: shard(0)}}
      local:
        - own: mse_loss(y, target)
        - total: all_reduce(own, dp) if rank(dp) == 0 else own
        - average: total / size(dp)
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
expect:
  fails: {kind: hang, axis: dp}
