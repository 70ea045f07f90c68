# The backward pass of a lookup cuts out each rank's rows of the table's gradient before the all-
# reduce, so unrelated rows that share a local index are added together.
# Reported in https://github.com/openxla/xla/issues/42481
version: 1
about: A lookup with the table's rows and the sequence both cut over tp.
mesh: [tp: 2]
inputs:
  tokens: tensor([[0, 5, 2, 7, 1, 6], [4, 4, 3, 0, 7, 2]])
  target: normal([2, 6, 3])
params:
  table: normal([8, 3])
model:
  - h:
      local:
        - whole: all_gather(identity(table, tp, backward=all_reduce), tp, backward=split)
        - rows: embedding(tokens, whole)
      out: {tp: shard(1)}
      reference: embedding(tokens, table)
  - loss: mse_loss(h, target)
place:
  tokens: {tp: shard(1)}
  target: {tp: shard(1)}
  table: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: grad(table)}
