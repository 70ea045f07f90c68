# Synchronised batch norm takes the plain mean of the ranks' means, which is wrong when their
# batches differ in size.
# Reported in https://github.com/PaddlePaddle/Paddle/issues/32464
about: A hand-written batch norm across replicas.
vars: {samples: 7}
mesh: [dp: 2]
inputs:
  x: normal([samples, 4])
  target: normal([samples, 3])
params:
  w: normal([4, 3])
  gain: uniform([3], 0.5, 1.5)
  bias: normal([3], std=0.1)
model:
  - h: x @ w
  - normed:
      in: {h: {dp: shard(0)}}
      local:
        - own: stack([mean(h, dim=0), mean(h * h, dim=0)])
        - moments: all_reduce(own / size(dp), dp, backward=all_reduce)
        - result: (h - moments[0]) * rsqrt(moments[1] - moments[0] ** 2 + 1e-5) * gain + bias
      out: {dp: shard(0)}
      grads: {gain: {dp: partial}, bias: {dp: partial}}
  - loss: mse_loss(tanh(normed), target)
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
train:
  optimizer: sgd(lr=0.1)
expect:
  fails: {kind: value, tensor: normed}
