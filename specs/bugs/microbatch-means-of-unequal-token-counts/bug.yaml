# Each microbatch's loss is a mean over its own tokens and the means are averaged, so tokens of
# short samples weigh more than they do in one large batch.
# Reported in https://github.com/huggingface/transformers/issues/24725
version: 1
about: Gradient accumulation over padded sequences.
inputs:
  tokens: randint([4, 6], 0, 9)
  answers: randint([4, 6], 0, 9)
  lengths: tensor([1, 2, 6, 5])
params:
  table: normal([9, 5])
  head: normal([5, 9], std=0.4)
model:
  - labels: where(arange(6) < lengths[:, none], answers, -100)
  - loss: cross_entropy(embedding(tokens, table) @ head, labels)
train:
  microbatches: 2
  accumulate: mean
expect:
  fails: {kind: value, tensor: loss}
