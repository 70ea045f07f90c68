about: >
  Sequence parallelism that gathers its activations in 8 bits. All ranks must scale by one maximum, as
  each scales back what the others have sent. After https://github.com/NVIDIA/TransformerEngine/pull/74
vars: {seq: 16, hidden: 8, reduces_amax: true}
mesh: [tp: 2]
inputs:
  x: normal([seq, hidden])
params:
  w: normal([2 * hidden, hidden], std=0.3)
model:
  - y:
      local:
        - own: amax(abs(x))
        - scale: (all_reduce(own, tp, op=max) if reduces_amax else own) / 448
        - whole: all_gather(cast(x / scale, float8_e4m3fn), tp)
        - out: linear(whole * scale, w)
      out: {tp: shard(1)}
  - loss: mean(y ** 2)
place:
  x: {tp: shard(0)}
  w: {tp: shard(0)}
train: {}
