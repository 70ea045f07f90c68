about: A product with a matrix whose rows go round a ring, one block in each turn of a loop.
vars: {direction: -1}
mesh: [tp: 3]
inputs:
  x: normal([6, 12])
params:
  w: normal([12, 5], std=0.3)
model:
  - y:
      local:
        - ring:
            for: hop
            times: size(tp)
            carry: {rows: w, total: 0}
            steps:
              - owner: (rank(tp) + direction * hop) % size(tp)
              - total: total + narrow(x, 1, owner * rows.shape[0], rows.shape[0]) @ rows
              - rows: shift(rows, tp) if hop + 1 < size(tp) else rows
        - result: ring.total
      out: {tp: shard(0)}
  - loss: mean(y ** 2)
place:
  x: {tp: shard(0)}
  w: {tp: shard(0)}
train: {}
