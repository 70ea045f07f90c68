about: >
  Muon, written by hand, on matrices whose rows are cut over tp. It is held against the built-in one.
  After https://github.com/deepspeedai/DeepSpeed/issues/8437
vars: {hidden: 8, lr: 0.05}
mesh: [tp: 2]
inputs:
  x: normal([16, hidden])
modules:
  layer:
    args: [h]
    params:
      w: normal([hidden, hidden], std=0.3)
    steps:
      - out: tanh(linear(h, w))
  newton_schulz:
    args: [m]
    steps:
      - gram: m @ m.T
      - out: 3.4445 * m + (-4.775 * gram + 2.0315 * gram @ gram) @ m
model:
  - layers: repeat(layer, 2, x)
  - loss: mse_loss(layers, x)
place:
  layers.*.w: {tp: shard(0)}
train:
  steps: 2
  params:
    layers.*.w:
      optimizer: muon(lr=lr, weight_decay=0, nesterov=false)
      state: {momentum: zeros_like(param)}
      update:
        - average: 0.95 * momentum + 0.05 * grad(param)
        - next(momentum): average
        - next(param):
            in: {average: {tp: shard(0)}}
            local:
              - whole: all_gather(average, tp)
              - direction: repeat(newton_schulz, 5, whole / norm(whole))
              - moved: param - lr * split(direction, tp)
            out: {tp: shard(0)}
