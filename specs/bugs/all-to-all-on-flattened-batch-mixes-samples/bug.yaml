# Batch and sequence are flattened into one dim before the all-to-all, which joins the pieces rank
# first, and the result is read as if it were batch first.
# Reported in https://github.com/hpcaitech/Open-Sora/pull/492
version: 1
about: Cross attention from a sequence cut over sp to a prompt whose heads are cut over sp.
mesh: [sp: 2]
inputs:
  x: normal([2, 6, 5])
  k: normal([2, 2, 3, 4])
  v: normal([2, 2, 3, 4])
  target: normal([2, 6, 2, 4])
params:
  wq: normal([5, 8], std=0.4)
model:
  - y:
      local:
        - q: unflatten(x @ wq, 2, [2, 4])
        - traded: unflatten(all_to_all(flatten(q, 0, 1), sp, 1, 0), 0, [2, -1])
        - mixed: transpose(attention(transpose(traded, 1, 2), k, v), 1, 2)
        - back: all_to_all(mixed, sp, 1, 2)
      out: {sp: shard(1)}
      grads: {wq: {sp: partial}}
  - loss: mse_loss(y, target)
place:
  x: {sp: shard(1)}
  k: {sp: shard(1)}
  v: {sp: shard(1)}
  target: {sp: shard(1)}
train: {}
expect:
  fails: {kind: value, tensor: y}
