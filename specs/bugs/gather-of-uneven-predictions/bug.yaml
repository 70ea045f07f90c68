# Nine samples leave five predictions on one rank and four on the other, and they are all-gathered
# without padding to one length.
# Reported in https://github.com/pytorch/ignite/issues/1569
about: Predictions are collected from all ranks for an epoch metric.
vars: {samples: 9}
mesh: [dp: 2]
inputs:
  x: normal([samples, 4])
params:
  w: normal([4, 3], std=0.5)
model:
  - scores: softmax(x @ w, dim=-1)
  - everything:
      in: {scores: {dp: shard(0)}}
      local:
        - piece: scores
        - joined: all_gather(piece, dp, dim=0)
        - result: joined[:samples]
      reference: scores
place:
  x: {dp: shard(0)}
expect:
  fails: {kind: mismatch, axis: dp}
