# Every rank runs the same layer on the gathered sequence and so holds the whole gradient already,
# but the gather's backward reduce-scatters it and multiplies it by the group size.
# Reported in https://github.com/THUDM/slime/pull/1748
version: 1
about: A recurrent mixing layer that runs unsharded inside a sequence-parallel model.
mesh: [tp: 4]
inputs:
  x: normal([2, 8, 5])
  target: normal([2, 8, 6])
params:
  w_in: normal([5, 6], std=0.4)
  w_mix: normal([6, 6], std=0.3)
model:
  - h: x @ w_in
  - y:
      in: {h: {tp: shard(1)}}
      local:
        - whole: all_gather(h, tp, dim=1, backward=reduce_scatter)
        - state: tanh(cumsum(whole @ w_mix, 1))
        - own: split(state, tp, dim=1, backward=all_gather)
      out: {tp: shard(1)}
  - loss: mse_loss(y, target)
place:
  x: {tp: shard(1)}
  target: {tp: shard(1)}
train: {}
expect:
  fails: {kind: value, tensor: grad(h), factor: 4}
