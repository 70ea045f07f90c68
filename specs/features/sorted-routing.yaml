about: Tokens are sorted by expert, processed, and added back to where they came from.
vars: {batch: 4, seq: 6, hidden: 4, experts: 3}
mesh: [dp: 2, tp: 2]
inputs:
  x: normal([batch, seq, hidden])
params:
  router: normal([hidden, experts])
  gains: normal([experts, hidden])
model:
  - choice: argmax(x @ router, -1)
  - order: argsort(choice, dim=1, stable=true)
  - index: expand(order[..., none], x.shape)
  - gain: unflatten(index_select(gains, 0, flatten(gather(choice, 1, order))), 0, [-1, seq])
  - y: scatter_add(x, 1, index, tanh(gather(x, 1, index) * gain))
  - loss: mean(triu(y @ transpose(y, 1, 2), 1) ** 2)
place:
  x: {dp: shard(0), tp: shard(2)}
train:
  optimizer: sgd(lr=0.1)
