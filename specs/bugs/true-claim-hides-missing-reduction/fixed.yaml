about: A row-parallel layer on an axis whose traffic is all hand-written.
mesh: [tp: 2]
inputs:
  x: normal([4, 6])
params:
  w: normal([6, 3], std=0.4)
model:
  - y:
      local:
        - result: all_reduce(x @ w, tp, backward=identity)
  - loss: mean(y ** 2)
place:
  x: {tp: shard(1)}
  w: {tp: shard(0)}
runtime: {manual: [tp]}
train: {}
