# With packed documents cut front-and-back over cp, each document's rotary angles are read from the
# start of the per-token table and not from the document's own offset.
# Reported in https://github.com/NVIDIA/Megatron-LM/pull/5243
version: 1
about: Rotary embeddings on two packed documents, stored in the load-balanced order of two cp ranks.
mesh: [cp: 2]
inputs:
  x: normal([1, 2, 8, 5])
  target: normal([1, 2, 8, 4])
params:
  wq: normal([5, 4], std=0.4)
model:
  - q:
      local:
        - ends: tensor([0, 3]) + rank(cp) * tensor([1, -1])
        - rows: cat([ends, ends])
        - turned: rope(x @ wq, rows)
      out: {cp: shard(2)}
      grads: {wq: {cp: partial}}
      reference: rope(x @ wq, tensor([0, 3, 4, 7, 1, 2, 5, 6]))
  - loss: mse_loss(q, target)
place:
  x: {cp: shard(2)}
  target: {cp: shard(2)}
train: {}
expect:
  fails: {kind: value, tensor: q}
