about: >
  Each rank updates its slice of the weight and keeps the old values for the rest, so the
  replicas drift apart.
include: [fixed.yaml]
vars: {gathers: false}
expect:
  fails: {kind: replica, tensor: next(w), axis: dp}
