about: Fine-tuning. The first block is frozen, and the norms' gains have no weight decay.
include: [_data-parallel.yaml]
train:
  frozen: [layers.0.*]
  no_decay: ["**.gain"]
expect:
  counts:
    all_reduce(dp): 3 * (depth - 1)
    adamw for layers.0.*: 0
