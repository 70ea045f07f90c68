about: Every call of a block with its exact adjoint, and modules, repeat and collect.
mesh: [a: 3]
inputs:
  x: normal([6, 6])
params:
  w: normal([6, 6], std=0.5)
modules:
  layer:
    args: [h]
    params:
      gain: normal([6], mean=1, std=0.1)
    steps:
      - size_of: mean(h ** 2)
      - out: tanh(h * gain)
model:
  - layers: repeat(layer, 2, x @ w)
  - rotated:
      in: {layers: {a: shard(0)}}
      local:
        - moved: shift(layers, a)
        - by_column: all_to_all(moved, a, 1, 0)
        - whole: all_gather(by_column, a, dim=1, backward=reduce_scatter)
        - averaged: reduce_scatter(whole, a, op=avg)
      out: {a: shard(0)}
      reference: cat([layers[4:], layers[:4]])
  - totals:
      in: {rotated: {a: shard(0)}}
      local:
        - own: sum(rotated, 0)
        - at_root: reduce(own, a, root=size(a) - 1)
        - everywhere: broadcast(at_root, a, root=size(a) - 1, backward=reduce)
        - again: all_reduce(own * own.shape[0], a, backward=all_reduce)
        - largest: all_reduce(amax(rotated, 0), a, op=max) + all_reduce(amin(rotated, 0), a, op=min)
        - waited: barrier(a)
        - piece: split(everywhere * again * detach(largest), a, backward=pad)
      out: {a: shard(0)}
  - passed:
      in: {totals: {a: replicate}}
      local:
        - sent: send(detach(totals), a, 1) if rank(a) == 0 else totals
        - got: recv([6], a, 0) if rank(a) == 1 else detach(totals)
        - piece: split(got * identity(totals, a, backward=all_reduce), a, backward=pad)
      out: {a: shard(0)}
      reference: detach(totals) * totals
  - loss: mean(passed) / 100 + sum(stack(collect("layers.*.size_of")))
place:
  x: {a: shard(0)}
train:
  optimizer: sgd(lr=0.01)
  steps: 2
