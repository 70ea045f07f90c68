about: >
  The seed includes the tensor-parallel rank, so ranks that hold the same activation drop
  different elements.
include: [fixed.yaml]
vars: {seeds_by_tp: true}
expect:
  fails: {kind: replica, tensor: y, axis: tp}
