about: A fused vocabulary-parallel cross entropy, with a backward pass that does not communicate.
vars: {keeps_total: true}
mesh: [tp: 2]
inputs:
  labels: randint([6], 0, 10)
params:
  logits: normal([6, 10])
model:
  - each:
      local:
        - shifted: logits - all_reduce(amax(logits, 1, keepdim=true), tp, op=max)
        - is_label: labels[:, none] == arange(logits.shape[1]) + rank(tp) * logits.shape[1]
        - total: all_reduce(sum(exp(shifted), 1), tp)
        - result: log(total) - all_reduce(sum(shifted * is_label, 1), tp)
      backward:
        - p: exp(shifted) / total[:, none] if keeps_total else softmax(shifted, 1)
        - grad(logits): (p - cast(is_label, float)) * grad(each)[:, none]
      reference: cross_entropy(logits, labels, reduction="none")
  - loss: mean(each)
place:
  logits: {tp: shard(1)}
train: {}
