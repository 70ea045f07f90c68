about: >
  Every rank sends to the next before it receives, so every send waits.
include: [fixed.yaml]
vars: {grouped: false}
expect:
  fails: {kind: hang, axis: cp}
