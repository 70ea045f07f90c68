about: >
  The loop takes the block that arrives after i hops for that of rank + i, but it is that of rank
  - i. On a ring of two, those are the same.
include: [fixed.yaml]
vars: {direction: 1}
expect:
  fails: {kind: value, tensor: y}
