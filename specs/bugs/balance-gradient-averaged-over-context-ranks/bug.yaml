# Each context-parallel rank holds only a part of the balance loss, but the router's gradient is
# averaged over those ranks, not summed, so it shrinks by their number.
# Reported in https://github.com/NVIDIA/Megatron-LM/pull/2217
about: The balance loss of a router, with the sequence cut among ranks whose gradients are averaged.
vars: {length: 16, experts: 3}
mesh: [cp: 4]
inputs:
  x: normal([length, 5])
params:
  router: normal([5, experts])
model:
  - loss:
      local:
        - probs: softmax(x @ router, dim=-1)
        - counts: all_reduce(sum(cast(one_hot(argmax(probs, dim=1), experts), float), dim=0), cp, backward=none)
        - part: experts * sum(counts * sum(probs, dim=0)) / length ** 2
        - scaled: part
        - result: all_reduce(scaled, cp, backward=identity)
      grads: {router: {cp: partial(avg)}}
place:
  x: {cp: shard(0)}
train:
  optimizer: sgd(lr=0.1)
expect:
  fails: {kind: value, tensor: grad(router), axis: cp, factor: 0.25}
