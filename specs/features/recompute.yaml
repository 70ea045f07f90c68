about: Each block keeps only its input, and runs again in the backward pass, its all_reduce included.
include: [_mlp.yaml]
mesh: [tp: 2]
place:
  layers.*.up: {tp: shard(1)}
  layers.*.down: {tp: shard(0)}
train:
  recompute: [layers.*]
expect:
  counts:
    gelu in forward: depth
    gelu in backward: depth
    all_reduce(tp) for layers.*.out in backward: depth
