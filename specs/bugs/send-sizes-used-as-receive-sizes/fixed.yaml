about: >
  Tokens go to their experts in unequal numbers, and come home. Rank i sends counts[i][j] rows to
  rank j.
vars:
  counts: [[1, 3], [2, 2]]
  transposes: true
mesh: [ep: 2]
inputs:
  x: normal([8, 3])
params:
  experts: normal([2, 3, 3])
model:
  - y:
      local:
        - going: counts[rank(ep)]
        - coming: "[counts[0][rank(ep)], counts[1][rank(ep)]] if transposes else going"
        - arrived: all_to_all(x, ep, 0, 0, send_sizes=going, recv_sizes=coming)
        - home: all_to_all(tanh(arrived @ experts[0]), ep, 0, 0, send_sizes=coming, recv_sizes=going)
      out: {ep: shard(0)}
      reference: tanh(cat([x[:1] @ experts[0], x[1:4] @ experts[1], x[4:6] @ experts[0], x[6:] @ experts[1]]))
  - loss: mean(y ** 2)
place:
  x: {ep: shard(0)}
  experts: {ep: shard(0)}
train: {}
