# Each tp rank normalises only its own part of the sequence, and the final norm's parameter
# gradients are never summed over tp.
# Reported in https://github.com/NVIDIA/Megatron-LM/issues/1446
version: 1
about: A final layer norm and an output projection, with the sequence cut over tp.
mesh: [dp: 2, tp: 4]
inputs:
  x: normal([8, 2, 6])
  target: normal([8, 2, 12])
params:
  gain: normal([6], mean=1, std=0.1)
  offset: normal([6], std=0.1)
  head: normal([6, 12], std=0.3)
model:
  - logits:
      local:
        - normed: layer_norm(x, gain, offset)
        - whole: all_gather(normed, tp, dim=0, backward=reduce_scatter)
        - projected: whole @ head
      out: {dp: shard(1), tp: shard(2)}
      grads:
        head: {dp: partial}
        gain: {dp: partial}
        offset: {dp: partial}
  - loss: mse_loss(logits, target)
place:
  x: {dp: shard(1), tp: shard(0)}
  target: {dp: shard(1), tp: shard(2)}
  head: {tp: shard(1)}
train: {}
expect:
  fails: {kind: replica, tensor: grad(offset), axis: tp}
