# The query and key norm weights are shared by all heads, each tp rank differentiates only its own
# heads, and the training loop skips the sum over tp.
# Reported in https://github.com/NVIDIA-NeMo/RL/issues/3716
version: 1
about: Grouped-query attention with normalised queries and keys, heads cut over tp.
vars: {hidden: 6, width: 4}
mesh: [tp: 2]
inputs:
  x: normal([2, 5, hidden])
  target: normal([2, 5, hidden])
params:
  wq: normal([hidden, 4 * width], std=0.4)
  wk: normal([hidden, 2 * width], std=0.4)
  wv: normal([hidden, 2 * width], std=0.4)
  wo: normal([4 * width, hidden], std=0.3)
  q_gain: normal([width], mean=1, std=0.1)
  k_gain: normal([width], mean=1, std=0.1)
model:
  - y:
      local:
        - q: transpose(unflatten(x @ wq, 2, [-1, width]), 1, 2)
        - k: transpose(unflatten(x @ wk, 2, [-1, width]), 1, 2)
        - v: transpose(unflatten(x @ wv, 2, [-1, width]), 1, 2)
        - mixed: attention(rms_norm(q, q_gain), rms_norm(k, k_gain), v, causal=true)
        - summed: all_reduce(flatten(transpose(mixed, 1, 2), 2) @ wo, tp, backward=identity)
  - loss: mse_loss(y, target)
place:
  wq: {tp: shard(1)}
  wk: {tp: shard(1)}
  wv: {tp: shard(1)}
  wo: {tp: shard(0)}
train:
  optimizer: sgd(lr=0.1)
  steps: 2
expect:
  fails: {kind: replica, tensor: grad(k_gain), axis: tp}
