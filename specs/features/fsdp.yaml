about: >
  Sharding as FSDP is deployed: over two axes at once, with a rule of its own for some params, in
  buckets, and kept gathered from the forward pass to the backward pass or not.
include: [_mlp.yaml]
vars: {keep: true}
mesh: [dp: 2, cp: 2]
place:
  x: [[dp, cp], null]
  target: [[dp, cp], null]
sharding:
  axis: [dp, cp]
  level: 3
  keep_gathered: keep
  bucket: 4KiB   # Two matrices.
  params:
    layers.*.gain: {axis: cp, level: 1}
expect:
  counts:
    all_gather(dp+cp) in forward: depth
    reduce_scatter(dp+cp): depth
    all_gather(cp): 1   # The gains, after the update, fill less than one bucket.
  cases:
    - when: keep
      counts: {all_gather in backward: 0}
    - when: {vars.keep: false}
      counts: {all_gather in backward: depth}
sweep:
  vars.keep: [true, false]
