include: [_mlp.yaml]
mesh: [dp: 4]
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
