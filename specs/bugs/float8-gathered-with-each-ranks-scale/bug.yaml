about: >
  The reduction of the maximum has been switched off, to save a call.
include: [fixed.yaml]
vars: {reduces_amax: false}
expect:
  fails: {kind: value, tensor: y}
