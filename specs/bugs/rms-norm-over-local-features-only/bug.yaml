# The features are cut over tp and each rank takes the mean square of its own features, with no all-
# reduce.
# Reported in https://github.com/axonn-ai/yalis/pull/36
version: 1
about: An RMS norm after a column-parallel projection.
mesh: [tp: 2]
inputs:
  x: normal([5, 6])
  target: normal([5, 8])
params:
  w: normal([6, 8], std=0.4)
  gain: normal([8], mean=1, std=0.1)
model:
  - h: x @ w
  - y:
      in: {h: {tp: shard(1)}}
      local:
        - power: mean(h * h, 1, keepdim=true)
        - scaled: h * rsqrt(power + 1e-6) * gain
      out: {tp: shard(1)}
      reference: rms_norm(h, gain)
  - loss: mse_loss(y, target)
place:
  target: {tp: shard(1)}
  w: {tp: shard(1)}
  gain: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: y}
