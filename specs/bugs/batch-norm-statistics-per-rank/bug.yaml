# Each GPU keeps the batch statistics of its own samples and never exchanges them, so outputs and
# moving averages differ from those of the whole batch.
# Reported in https://github.com/NVIDIA-Merlin/HugeCTR/issues/181
about: A data-parallel layer with batch norm.
mesh: [dp: 2]
inputs:
  x: normal([8, 4])
  target: normal([8, 3])
params:
  w: normal([4, 3])
  gain: uniform([3], 0.5, 1.5)
  bias: normal([3], std=0.1)
model:
  - h: x @ w
  - normed: batch_norm(h, gain, bias)
  - loss: mse_loss(tanh(normed), target)
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
train:
  optimizer: sgd(lr=0.1)
  steps: 2
runtime: {sync_batch_norm: false}
expect:
  fails: {kind: value, tensor: normed}
