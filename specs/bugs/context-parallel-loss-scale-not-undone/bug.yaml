# The loss is multiplied by the cp size for the backward pass on the assumption that gradients are
# averaged over dp and cp, but they are divided by the dp size alone.
# Reported in https://github.com/NVIDIA/Megatron-LM/issues/906
version: 1
about: A language-model loss with the batch cut over dp and the sequence over cp.
mesh: [dp: 2, cp: 4]
inputs:
  x: normal([2, 8, 5])
  labels: randint([2, 8], 0, 9)
params:
  head: normal([5, 9], std=0.4)
model:
  - loss:
      local:
        - own: cross_entropy(x @ head, labels, reduction="sum")
        - count: all_reduce(sum(cast(labels != -100, float)), cp)
        - average: all_reduce(own, cp, backward=identity) / count
        - scaled: scale_grad(average, size(cp))
      out: {dp: partial(avg)}
      grads: {head: {dp: partial, cp: partial(sum)}}
place:
  x: {dp: shard(0), cp: shard(1)}
  labels: {dp: shard(0), cp: shard(1)}
train: {}
expect:
  fails: {kind: value, tensor: grad(head), factor: 4}
