about: >
  The hand-written backward pass leaves out the last hop, so each rank ends with its neighbour's
  gradients of the keys and values.
include: [fixed.yaml]
vars: {last_hop: false}
expect:
  fails: {kind: value, tensor: grad(v)}
