about: Each rank passes its rows to the next, with the send and the receive started together.
vars: {grouped: true}
mesh: [cp: 4]
inputs:
  x: normal([8, 3])
model:
  - y:
      local:
        - after: (rank(cp) + 1) % size(cp)
        - before: (rank(cp) - 1) % size(cp)
        - both: >
            group([send(x, cp, after), recv(x.shape, cp, before)]) if grouped
            else [send(x, cp, after), recv(x.shape, cp, before)]
        - got: both[1]
      out: {cp: shard(0)}
      reference: cat([x[6:], x[:6]])
place:
  x: {cp: shard(0)}
