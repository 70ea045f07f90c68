# A fused output projection and cross entropy returns on each tp rank only its own vocabulary's
# share of the hidden state's gradient.
# Reported in https://github.com/apple/ml-cross-entropy/pull/42
version: 1
about: An output projection fused with its loss, with the vocabulary cut over tp.
mesh: [tp: 3]
inputs:
  x: normal([7, 5])
  labels: randint([7], 0, 12)
params:
  w: normal([5, 6], std=0.4)
  head: normal([6, 12], std=0.4)
model:
  - h: tanh(x @ w)
  - loss:
      in: {h: {tp: replicate}}
      local:
        - logits: h @ head
        - lowered: logits - all_reduce(amax(detach(logits), 1, keepdim=true), tp, op=max)
        - ids: arange(logits.shape[1]) + rank(tp) * logits.shape[1]
        - hit: cast(labels[:, none] == ids, float)
        - picked: all_reduce(sum(lowered * hit, 1), tp, backward=identity)
        - total: all_reduce(sum(exp(lowered), 1), tp, backward=identity)
        - nll: mean(log(total) - picked)
      reference: cross_entropy(h @ head, labels)
place:
  head: {tp: shard(1)}
train: {}
expect:
  fails: {kind: replica, tensor: grad(h), axis: tp}
