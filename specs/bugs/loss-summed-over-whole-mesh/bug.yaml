# The all-reduce of the logged loss ignores its data-parallel groups and runs over all ranks, so the
# loss grows with the tensor-parallel size.
# Reported in https://github.com/aws-neuron/aws-neuron-sdk/issues/1107
about: The loss that a data- and tensor-parallel job logs.
mesh: [dp: 2, tp: 4]
inputs:
  x: normal([6, 4])
  target: normal([6, 4])
params:
  w1: normal([4, 8], std=0.5)
  w2: normal([8, 4], std=0.5)
model:
  - y: gelu(x @ w1) @ w2
  - logged:
      in: {y: {dp: shard(0)}}
      local:
        - own: mse_loss(y, target) / size(dp)
        - total: all_reduce(own, [dp, tp])
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
  w1: {tp: shard(1)}
  w2: {tp: shard(0)}
expect:
  fails: {kind: value, tensor: logged, axis: tp, factor: 4}
