about: >
  A zero-bubble schedule in a V, written pass by pass. A stage must not wait for a microbatch that the
  stage before it sends only after a gradient has come back.
vars: {batch: 4, hidden: 6}
mesh: [pp: 2]
inputs:
  x: normal([batch, hidden])
modules:
  layer:
    args: [h]
    params:
      w: normal([hidden, hidden], std=0.4)
    steps:
      - out: h + tanh(h @ w)
model:
  - layers: repeat(layer, 4, x)
  - loss: mean(layers ** 2)
pipeline:
  axis: pp
  split: layers
  layout: [0, 1, 1, 0]
  schedule:
    - [0F0, 0F1, 3F0, 3I0, 3W0, 3F1, 3B1, 0B0, 0B1]
    - [1F0, 2F0, 1F1, 2F1, 2B0, 1I0, 2B1, 1B1, 1W0]
train: {microbatches: 2}
