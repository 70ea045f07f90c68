about: >
  Causal ring attention for any ring size: a loop passes the keys and values round, and a module
  attends to one block. The backward pass is written by hand, and sends each block's gradient round
  with it, until it is home.
vars: {batch: 2, heads: 2, seq: 12, head_dim: 4, scale: head_dim ** -0.5, last_hop: true}
mesh: [cp: 4]
inputs:
  target: normal([batch, heads, seq, head_dim])
params:
  q: normal([batch, heads, seq, head_dim])
  k: normal([batch, heads, seq, head_dim])
  v: normal([batch, heads, seq, head_dim])
modules:
  block_scores:
    args: [queries, keys, hops]
    steps:
      - here: rank(cp) * queries.shape[2] + arange(queries.shape[2])
      - there: (here - hops * queries.shape[2]) % seq
      - masked: where(here[:, none] >= there, queries @ transpose(keys, 2, 3) * scale, -10000)
model:
  - context:
      local:
        - ring:
            for: hop
            times: size(cp)
            carry: {kv: "stack([k, v])"}
            steps:
              - scores: block_scores(q, kv[0], hop)
              - lse: logsumexp(scores, -1, keepdim=true)
              - part: softmax(scores, -1) @ kv[1]
              - kv: shift(kv, cp) if hop + 1 < size(cp) else kv
        - lses: stack(collect("ring.*.lse"))
        - total_lse: logsumexp(lses, 0)
        - merged: sum(exp(lses - total_lse) * stack(collect("ring.*.part")), 0)
      backward:
        - delta: sum(grad(context) * merged, -1, keepdim=true)
        - back:
            for: hop
            times: size(cp)
            carry: {kv: "stack([k, v])", dq: zeros_like(q), dkv: "zeros_like(stack([k, v]))"}
            steps:
              - scores: block_scores(q, kv[0], hop)
              - p: exp(scores - total_lse)
              - ds: p * (grad(context) @ transpose(kv[1], 2, 3) - delta) * scale
              - dq: dq + ds @ kv[0]
              - added: dkv + stack([transpose(ds, 2, 3) @ q, transpose(p, 2, 3) @ grad(context)])
              - dkv: shift(added, cp) if hop + 1 < size(cp) or last_hop else added
              - kv: shift(kv, cp) if hop + 1 < size(cp) else kv
        - grad(q): back.dq
        - grad(k): back.dkv[0]
        - grad(v): back.dkv[1]
      out: {cp: shard(2)}
      reference: attention(q, k, v, causal=true)
  - loss: mse_loss(context, target)
place:
  target: {cp: shard(2)}
  q: {cp: shard(2)}
  k: {cp: shard(2)}
  v: {cp: shard(2)}
train: {}
expect:
  counts: {shift: 3 * size(cp) - 2}
sweep:
  mesh.cp: [2, 3, 4, 6]
