about: >
  Each rank orthogonalises its own rows, as it would apply Adam to them.
include: [fixed.yaml]
train:
  params:
    layers.*.w:
      update:
        - average: 0.95 * momentum + 0.05 * grad(param)
        - next(momentum): average
        - next(param):
            in: {average: {tp: shard(0)}}
            local:
              - direction: repeat(newton_schulz, 5, average / norm(average))
              - moved: param - lr * direction
            out: {tp: shard(0)}
expect:
  fails: {kind: value, tensor: layers.0.w}
