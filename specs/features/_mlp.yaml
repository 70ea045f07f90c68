about: A stack of residual MLPs on one device, which most specs of this folder include.
vars: {batch: 8, hidden: 8, depth: 4}
inputs:
  x: normal([batch, hidden])
  target: normal([batch, hidden])
modules:
  block:
    args: [h]
    params:
      gain: normal([hidden], mean=1, std=0.1)
      up: normal([hidden, 4 * hidden], std=0.3)
      down: normal([4 * hidden, hidden], std=0.1)
    steps:
      - wide: gelu(rms_norm(h, gain) @ up)
      - out: h + wide @ down
model:
  - layers: repeat(block, depth, x)
  - loss: mse_loss(layers, target)
train:
  optimizer: adamw(lr=0.01, weight_decay=0.1)
  steps: 2
