about: >
  The first stage has been changed to hold one microbatch at a time, but the second still takes in two.
include: [fixed.yaml]
pipeline:
  schedule:
    - [0F0, 3F0, 3I0, 3W0, 0B0, 0F1, 3F1, 3B1, 0B1]
    - [1F0, 2F0, 1F1, 2F1, 2B0, 1I0, 2B1, 1B1, 1W0]
expect:
  fails: {kind: hang, axis: pp}
