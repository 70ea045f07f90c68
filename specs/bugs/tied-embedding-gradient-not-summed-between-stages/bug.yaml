# The first and last stages each hold a copy of the tied embedding and update it with their own
# gradient, which is never summed between them.
# Reported in https://github.com/uw-syfi/piper/issues/13
about: A two-stage language model whose output layer is its embedding.
mesh: [pp: 2]
inputs:
  ids: randint([6], 0, 5)
  labels: randint([6], 0, 5)
params:
  table: normal([5, 4], std=0.5)
  layers: normal([2, 4, 4], std=0.5)
model:
  - loss:
      local:
        - first: tanh(embedding(ids, table) @ layers[0]) * (1 if rank(pp) == 0 else 0)
        - passed: shift(first, pp)
        - logits: tanh(passed @ layers[0]) @ table.T
        - last: cross_entropy(logits, labels) * (1 if rank(pp) == 1 else 0)
      out: {pp: partial}
      grads: {table: {pp: replicate}}
      reference: cross_entropy(tanh(tanh(embedding(ids, table) @ layers[0]) @ layers[1]) @ table.T, labels)
place:
  layers: {pp: shard(0)}
train:
  optimizer: sgd(lr=0.1)
  steps: 2
expect:
  fails: {kind: replica, tensor: grad(table), axis: pp}
