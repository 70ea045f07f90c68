about: An included model, with one step of its module replaced by hand-written tensor-parallel code.
include: [_mlp.yaml]
mesh: [tp: 2]
replace:
  block.out:
    in: {h: {tp: replicate}, wide: {tp: shard(1)}}
    local:
      - result: h + all_reduce(wide @ down, tp, backward=identity)
place:
  layers.*.up: {tp: shard(1)}
  layers.*.down: {tp: shard(0)}
