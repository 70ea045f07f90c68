# The per-sequence balance loss finds each token's sequence from the rank's own shard of a packed
# batch, though the shards straddle the sequences.
# Reported in https://github.com/NVIDIA/Megatron-LM/pull/5996
about: A per-sequence balance loss over three packed sequences, with sequence parallelism.
vars: {sequences: 3, length: 4, experts: 4}
mesh: [tp: 2]
inputs:
  x: normal([sequences * length, 5])
params:
  router: normal([5, experts])
model:
  - probs: softmax(x @ router, dim=-1)
  - balance:
      in: {probs: {tp: shard(0)}}
      local:
        - position: arange(probs.shape[0])
        - member: cast(one_hot(position // length, sequences), float)
        - choice: cast(one_hot(argmax(probs, dim=1), experts), float)
        - usage: all_reduce(member.T @ choice, tp, backward=none) / length
        - share: experts * sum(usage * (member.T @ probs) / length) / sequences
      out: {tp: partial}
place:
  x: {tp: shard(0)}
train:
  loss: balance
expect:
  fails: {kind: value, tensor: balance}
