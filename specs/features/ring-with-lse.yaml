about: >
  Ring attention over packed documents. Each hop is one `attention` with `lse=true`, so no scores and
  no mask are stored, and the hops' outputs are merged by their log-sum-exp.
vars: {batch: 2, heads: 2, seq: 12, head_dim: 4}
mesh: [cp: 3]
inputs:
  doc: cumsum(cast(uniform([batch, seq]) < 0.2, int64), 1)
params:
  q: normal([batch, heads, seq, head_dim])
  kv: normal([2, batch, heads, seq, head_dim])
model:
  - context:
      local:
        - ring:
            for: hop
            times: size(cp)
            carry: {their_kv: kv, their_doc: doc}
            steps:
              - both: attention(q, their_kv[0], their_kv[1], documents=[doc, their_doc], lse=true)
              - part: both[0]
              - lse: both[1]
              - their_kv: shift(their_kv, cp) if hop + 1 < size(cp) else their_kv
              - their_doc: shift(their_doc, cp) if hop + 1 < size(cp) else their_doc
        - shares: softmax(stack(collect("ring.*.lse")), 0)
        - merged: sum(shares[..., none] * stack(collect("ring.*.part")), 0)
      out: {cp: shard(2)}
      reference: attention(q, kv[0], kv[1], documents=doc)
  - loss: mean(context ** 2)
place:
  doc: {cp: shard(1)}
  q: {cp: shard(2)}
  kv: {cp: shard(3)}
train: {}
