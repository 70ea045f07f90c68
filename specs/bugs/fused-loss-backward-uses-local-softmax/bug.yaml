about: >
  The fused backward pass takes the softmax of the rank's own classes, and not its part of the
  softmax over all of them.
include: [fixed.yaml]
vars: {keeps_total: false}
expect:
  fails: {kind: value, tensor: grad(logits)}
