about: >
  Each rank expects as many rows from a peer as it sends to that peer.
include: [fixed.yaml]
vars: {transposes: false}
expect:
  fails: {kind: mismatch, axis: ep}
