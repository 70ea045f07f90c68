# The rotary key of latent attention is gathered with a backward that only splits and then spread
# over each rank's own heads, so the other ranks' heads never reach its gradient.
# Reported in https://github.com/NVIDIA/Megatron-LM/issues/1699
version: 1
about: Attention with a low-rank key and value path and one rotary key for all heads.
mesh: [tp: 2]
inputs:
  x: normal([2, 5, 6])
  target: normal([2, 4, 5, 4])
params:
  wq: normal([6, 16], std=0.4)
  w_down: normal([6, 6], std=0.4)
  w_up: normal([4, 24], std=0.4)
model:
  - y:
      local:
        - down: all_gather(x @ w_down, tp, dim=2, backward=split)
        - latent: identity(down[..., :4], tp, backward=all_reduce)
        - rotary: down[..., 4:]
        - q: transpose(unflatten(x @ wq, 2, [-1, 4]), 1, 2)
        - kv: transpose(unflatten(latent @ w_up, 2, [-1, 6]), 1, 2)
        - spread: expand(rope(unsqueeze(rotary, 1)), [2, q.shape[1], 5, 2])
        - mixed: attention(q, cat([kv[..., :2], spread], 3), kv[..., 2:], causal=true)
      out: {tp: shard(1)}
  - loss: mse_loss(y, target)
place:
  target: {tp: shard(1)}
  wq: {tp: shard(1)}
  w_down: {tp: shard(1)}
  w_up: {tp: shard(1)}
train: {}
expect:
  fails: {kind: value, tensor: grad(w_down)}
