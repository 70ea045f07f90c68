# Logits that were already gathered go to a cross entropy that takes them for one shard of the
# vocabulary, which adds the log of the tp size to the loss.
# Reported in https://github.com/NVIDIA/Megatron-LM/issues/7452
version: 1
about: An output projection and a cross entropy, with the vocabulary cut over tp.
mesh: [tp: 2]
inputs:
  x: normal([7, 6])
  labels: randint([7], 0, 10)
params:
  head: normal([6, 10], std=0.4)
model:
  - loss:
      local:
        - logits: all_gather(x @ head, tp, dim=1, backward=split)
        - lowered: logits - all_reduce(amax(detach(logits), 1, keepdim=true), tp, op=max)
        - ids: arange(logits.shape[1]) + rank(tp) * logits.shape[1]
        - hit: cast(labels[:, none] == ids, float)
        - picked: all_reduce(sum(lowered * hit, 1), tp, backward=identity)
        - total: all_reduce(sum(exp(lowered), 1), tp, backward=identity)
        - nll: mean(log(total) - picked)
      reference: cross_entropy(x @ head, labels)
place:
  head: {tp: shard(1)}
train: {}
expect:
  fails: {kind: value, tensor: loss}
