about: >
  The penalty on the weight is added to every microbatch's loss, and so counts once for each.
include: [fixed.yaml]
vars: {last_only: false}
expect:
  fails: {kind: value, tensor: loss}
