# A grouped norm divides the rank's own features by the group count of the whole model, so its
# groups are too small by the tp size.
# Reported in https://github.com/state-spaces/mamba/pull/951
version: 1
about: A gated norm over groups of features, with the features cut over tp.
vars: {groups: 4}
mesh: [tp: 2]
inputs:
  x: normal([5, 6])
  target: normal([5, 24])
params:
  w: normal([6, 24], std=0.4)
  w_gate: normal([6, 24], std=0.4)
  gain: normal([24], mean=1, std=0.1)
model:
  - y:
      local:
        - gated: (x @ w) * silu(x @ w_gate)
        - grouped: unflatten(gated, 1, [groups, -1])
        - normed: grouped * rsqrt(mean(grouped ** 2, 2, keepdim=true) + 1e-5)
        - scaled: flatten(normed, 1) * gain
      out: {tp: shard(1)}
  - loss: mse_loss(y, target)
place:
  target: {tp: shard(1)}
  w: {tp: shard(1)}
  w_gate: {tp: shard(1)}
  gain: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: y}
