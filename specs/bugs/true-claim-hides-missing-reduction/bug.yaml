about: >
  The block leaves the sum over tp to others. Its claim is true, so the values are right, but the
  code has no all_reduce, and runtime.manual says that nothing else will make one.
include: [fixed.yaml]
replace:
  y:
    local:
      - result: x @ w
    out: {tp: partial}
expect:
  fails: {kind: sequence, tensor: loss, axis: tp}
