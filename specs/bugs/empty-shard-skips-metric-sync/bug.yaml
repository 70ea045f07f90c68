# With fewer samples than ranks, a rank that has none never reaches the metric's all-reduce, and the
# others wait for it.
# Reported in https://github.com/Project-MONAI/MONAI/issues/5357
about: The last batch of an evaluation.
vars: {samples: 3}
mesh: [dp: 4]
inputs:
  x: normal([samples, 4])
  target: uniform([samples, 5])
params:
  w: normal([4, 5], std=0.5)
model:
  - p: sigmoid(x @ w)
  - overlap:
      in: {p: {dp: shard(0)}}
      local:
        - own: sum(2 * sum(p * target, dim=1) / sum(p + target, dim=1))
        - total: all_reduce(own, dp) if p.shape[0] > 0 else own
        - average: total / samples
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
expect:
  fails: {kind: hang, axis: dp}
