about: >
  Fused QKV and gate weights in their usual order, all of q and then all of k. A strided shard gives
  each rank its heads of each, so taking them apart moves nothing.
vars: {heads: 4, head_dim: 3, hidden: heads * head_dim, ffn: 8}
mesh: [tp: 2]
inputs:
  x: normal([2, 5, hidden])
params:
  w_qkv: normal([3 * hidden, hidden], std=0.3)
  w_out: normal([hidden, hidden], std=0.3)
  w_gate_up: normal([2 * ffn, hidden], std=0.3)
  w_down: normal([hidden, ffn], std=0.3)
model:
  - qkv: permute(unflatten(linear(x, w_qkv), 2, [3, heads, head_dim]), [2, 0, 3, 1, 4])
  - h: x + linear(flatten(transpose(attention(qkv[0], qkv[1], qkv[2], causal=true), 1, 2), 2), w_out)
  - halves: split(linear(h, w_gate_up), [ffn, ffn], dim=-1)
  - loss: mean((h + linear(silu(halves[0]) * halves[1], w_down)) ** 2)
place:
  w_qkv: {tp: "strided(0, 3)"}
  w_gate_up: {tp: "strided(0, 2)"}
  w_out: {tp: shard(1)}
  w_down: {tp: shard(1)}
train:
  optimizer: sgd(lr=0.1)
expect:
  collectives: [all_reduce(tp), all_reduce(tp), all_reduce(tp)]
  placements:
    qkv: {tp: shard(2)}
    halves.*: {tp: shard(2)}
