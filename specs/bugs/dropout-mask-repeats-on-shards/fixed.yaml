about: Dropout of a sharded activation, where each rank applies its piece of the global mask.
vars: {takes_piece: true}
mesh: [dp: 2, tp: 2]
inputs:
  x: normal([8, 6])
params:
  w: normal([6, 16], std=0.4)
model:
  - y:
      local:
        - dropped: dropout(x @ w, 0.5, seed=7, piece=[dp, tp] if takes_piece else none)
      out: [dp, tp]
      grads: {w: {dp: partial}}
      reference: dropout(x @ w, 0.5, seed=7)
  - loss: mean(y ** 2)
place:
  x: {dp: shard(0)}
  w: {tp: shard(1)}
train: {}
