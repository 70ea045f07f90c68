about: Dropout with a mask that differs on each dp rank, and is the same on all tp ranks.
vars: {seeds_by_tp: false}
mesh: [dp: 2, tp: 2]
inputs:
  x: normal([8, 16])
model:
  - y:
      local:
        - dropped: dropout(x, 0.5, seed=rank(dp) + (2 * rank(tp) if seeds_by_tp else 0))
      out: {dp: shard(0)}
      reference: cat([dropout(x[:4], 0.5, seed=0), dropout(x[4:], 0.5, seed=1)])
place:
  x: {dp: shard(0)}
