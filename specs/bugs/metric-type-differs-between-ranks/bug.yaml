# The type of a metric's buffer is inferred from what each rank accumulated, so one rank all-reduces
# float64 and the other float32.
# Reported in https://github.com/modelscope/ms-swift/pull/9551
about: Accuracy from a count of hits and a count of samples.
mesh: [dp: 2]
inputs:
  x: normal([8, 4])
  labels: randint([8], 0, 3)
params:
  w: normal([4, 3])
model:
  - hits: cast(argmax(x @ w, dim=1) == labels, float)
  - accuracy:
      in: {hits: {dp: shard(0)}}
      local:
        - state: stack([sum(hits), sum(ones_like(hits))])
        - buffer: cast(state, float64) if rank(dp) == 0 else cast(state, float32)
        - totals: cast(all_reduce(buffer, dp), float)
        - ratio: totals[0] / totals[1]
place:
  x: {dp: shard(0)}
  labels: {dp: shard(0)}
expect:
  fails: {kind: mismatch, axis: dp}
