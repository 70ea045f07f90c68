about: >
  A contrastive loss, whose negatives are the other rows of the same microbatch on purpose. So the
  reference must use the same microbatches.
mesh: [dp: 2]
inputs:
  left: normal([12, 5])
  right: normal([12, 5])
params:
  w: normal([5, 4], std=0.5)
model:
  - scores: (left @ w) @ (right @ w).T
  - loss: cross_entropy(scores, arange(len(scores)))
place:
  left: {dp: shard(0)}
  right: {dp: shard(0)}
train:
  optimizer: sgd(lr=0.1)
  microbatches: 3
  reference: microbatches
