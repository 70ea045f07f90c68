about: Expectations that follow the vars and the mesh, differ by sweep case, and name steps and phases.
include: [_mlp.yaml]
mesh: [dp: 2, tp: 2]
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
  layers.*.up: {tp: shard(1)}
  layers.*.down: {tp: shard(0)}
sharding: {axis: dp}
expect:
  placements:
    layers.*.wide: {dp: shard(0), tp: shard(1)}   # Checked, and not forced.
  counts:
    all_reduce(tp) in forward: depth if size(tp) > 1 else 0
    all_gather for layers.*.wide: 0
  cases:
    - when: {sharding.level: 0}
      counts: {all_reduce(dp): 3 * depth, reduce_scatter: 0}
    - when: {sharding.level: [1, 2]}
      counts: {reduce_scatter(dp): 3 * depth, all_gather(dp) in update: 3 * depth}
sweep:
  mesh.tp: [1, 2]
  sharding.level: [0, 1, 2]
