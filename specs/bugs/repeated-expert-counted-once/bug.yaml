about: >
  The counts that ranks exchange come from a map of booleans, which has a repeated expert only once.
include: [fixed.yaml]
vars: {counts_repeats: false}
expect:
  fails: {kind: mismatch, axis: ep}
