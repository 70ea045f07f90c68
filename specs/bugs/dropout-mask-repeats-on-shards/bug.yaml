about: >
  Every rank draws its mask from one seed, so the same pattern is dropped in each shard.
include: [fixed.yaml]
vars: {takes_piece: false}
expect:
  fails: {kind: value, tensor: y}
