# To undo gradient averaging the loss is multiplied by the number of processes, which also counts
# the tp ranks that share one batch.
# Reported in https://github.com/huggingface/transformers/pull/45994
version: 1
about: A token-averaged loss after a tensor-parallel MLP.
mesh: [dp: 2, tp: 4]
inputs:
  x: normal([4, 3, 5])
  labels: randint([4, 3], 0, 9)
params:
  w1: normal([5, 8], std=0.4)
  w2: normal([8, 9], std=0.4)
model:
  - logits: gelu(x @ w1) @ w2
  - loss:
      in: {logits: {dp: shard(0)}}
      local:
        - count: all_reduce(sum(cast(labels != -100, float)), dp)
        - share: cross_entropy(logits, labels, reduction="sum") / count
        - scaled: share * size([dp, tp])
      out: {dp: partial(avg)}
place:
  x: {dp: shard(0)}
  labels: {dp: shard(0)}
  w1: {tp: shard(1)}
  w2: {tp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: loss, factor: 4}
