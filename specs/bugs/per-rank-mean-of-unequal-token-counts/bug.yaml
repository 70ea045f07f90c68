# Each rank averages the loss over its own unmasked tokens and the ranks are then averaged, so
# tokens on ranks with few of them weigh more.
# Reported in https://github.com/PrimeIntellect-ai/prime-rl/pull/1957
version: 1
about: Fine-tuning on answers only, with the batch cut over dp and the sequence over cp.
mesh: [dp: 2, cp: 2]
inputs:
  x: normal([2, 8, 5])
  labels: randint([2, 8], 0, 9)
  mask: tensor([[0, 0, 0, 1, 1, 1, 1, 1], [0, 1, 1, 1, 1, 1, 0, 0]])
params:
  head: normal([5, 9], std=0.4)
model:
  - loss:
      local:
        - total: sum(cross_entropy(x @ head, labels, reduction="none") * mask)
        - own: total / sum(mask)
      out: {dp: partial(avg), cp: partial(avg)}
      grads: {head: {dp: partial, cp: partial}}
place:
  x: [dp, cp, null]
  labels: [dp, cp]
  mask: [dp, cp]
train: {}
expect:
  fails: {kind: value, tensor: loss}
