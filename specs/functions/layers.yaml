about: Every layer, with classes, features, heads and channels that are cut.
mesh: [a: 2, b: 3]
inputs:
  images: normal([4, 4, 7, 8])
  x: normal([4, 6, 5, 4])
  labels: randint([4, 6, 5], -1, 4)
  positions: randint([4, 5], 0, 50)
params:
  kernel: normal([6, 4, 3, 2], std=0.3)
  grouped: normal([6, 2, 2, 3], std=0.3)
  channel_gain: normal([6], mean=1, std=0.1)
  channel_bias: normal([6])
  gain: normal([4], mean=1, std=0.1)
  bias: normal([4])
  k: normal([4, 3, 7, 4])
  v: normal([4, 3, 7, 4])
model:
  - plain: conv2d(images, kernel, channel_bias, stride=[2, 1], padding=1, dilation=[1, 2])
  - same: conv2d(images, grouped, padding="same", groups=2)
  - normed: batch_norm(same, channel_gain, channel_bias, momentum=0.3)
  - pooled: max_pool2d(normed, 3, stride=2, padding=1, ceil_mode=true)
  - features: layer_norm(x, gain, bias) + rms_norm(x * gain, gain, eps=1e-3)
  - q: rope(features, base=100) + rope(features, positions)
  - context: attention(q, k, v, causal=true) + attention(q, k, v, scale=0.3)
  - shares: softmax(context, 1) + log_softmax(context, -1)
  - each: cross_entropy(context, labels, ignore_index=-1, reduction="none")
  - loss: >
      mse_loss(plain, 0 * plain + 1) + mse_loss(pooled, detach(pooled) / 2, reduction="sum") / 100
      + mean(shares ** 2) + mean(each ** 2)
      + cross_entropy(context, labels, ignore_index=-1, label_smoothing=0.2)
      + cross_entropy(context, labels, ignore_index=-1, reduction="sum") / 100
place:
  images: [a, b, null, null]
  x: {a: shard(3), b: shard(1)}
  kernel: {a: shard(0)}
  context: {a: shard(3)}
train:
  optimizer: adamw(lr=0.01, betas=(0.8, 0.9))
  steps: 2
