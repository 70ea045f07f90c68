# The smoothing term of a vocabulary-parallel cross entropy averages the log-probabilities of the
# rank's own vocabulary only, so each tp rank gets a different loss.
# Reported in https://github.com/NVIDIA/Megatron-LM/issues/737
version: 1
about: Cross entropy with label smoothing, with the vocabulary cut over tp.
vars: {vocab: 12, smoothing: 0.1}
mesh: [tp: 2]
inputs:
  x: normal([7, 6])
  labels: randint([7], 0, vocab)
params:
  head: normal([6, vocab], std=0.4)
model:
  - logits: x @ head
  - loss:
      in: {logits: {tp: shard(1)}}
      local:
        - lowered: logits - all_reduce(amax(detach(logits), 1, keepdim=true), tp, op=max)
        - ids: arange(logits.shape[1]) + rank(tp) * logits.shape[1]
        - hit: cast(labels[:, none] == ids, float)
        - picked: all_reduce(sum(lowered * hit, 1), tp, backward=identity)
        - total: all_reduce(sum(exp(lowered), 1), tp, backward=identity)
        - typical: mean(lowered, 1)
        - nll: mean(log(total) - (1 - smoothing) * picked - smoothing * typical)
      reference: cross_entropy(logits, labels, label_smoothing=smoothing)
place:
  head: {tp: shard(1)}
train: {}
expect:
  fails: {kind: replica, tensor: loss, axis: tp}
