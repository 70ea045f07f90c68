# The rotary embedding uses only the length of the position ids and not their values, so a rank that
# holds a later part of the sequence rotates it as if it began at zero.
# Reported in https://github.com/NVIDIA-NeMo/Automodel/pull/2377
version: 1
about: Causal attention with rotary embeddings, trading a cut sequence for cut heads.
mesh: [cp: 2]
inputs:
  x: normal([2, 6, 5])
  positions: arange(6)
  target: normal([2, 2, 6, 4])
params:
  w: normal([5, 24], std=0.4)
model:
  - y:
      local:
        - qkv: permute(unflatten(x @ w, 2, [3, 2, 4]), [2, 0, 3, 1, 4])
        - places: arange(positions.shape[0])
        - q: all_to_all(rope(qkv[0], places), cp, 1, 2)
        - k: all_to_all(rope(qkv[1], places), cp, 1, 2)
        - v: all_to_all(qkv[2], cp, 1, 2)
        - mixed: all_to_all(attention(q, k, v, causal=true), cp, 2, 1)
      out: {cp: shard(2)}
      grads: {w: {cp: partial}}
  - loss: mse_loss(y, target)
place:
  x: {cp: shard(1)}
  positions: {cp: shard(0)}
  target: {cp: shard(2)}
train: {}
expect:
  fails: {kind: value, tensor: y}
