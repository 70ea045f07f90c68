about: >
  Qwen3-MoE, shrunken: grouped queries with QK norms, and dropless experts with a balance loss over the
  whole batch. Attention is tensor parallel; the experts use the same ranks for expert parallelism.
vars: {batch: 4, seq: 8, vocab: 32, hidden: 12, n_layers: 2, heads: 4, kv_heads: 2, head_dim: 4,
       experts: 8, top_k: 2, ffn: 6, init: hidden ** -0.5}
inputs: {tokens: "randint([batch, seq + 1], 0, vocab)"}
params:
  table: normal([vocab, hidden])
  head_w: normal([vocab, hidden], std=init)
  norm_w: &gain normal([hidden], mean=1, std=0.1)
modules:
  block:
    args: [x]
    params: {attn_norm_w: *gain, mlp_norm_w: *gain, router: "normal([experts, hidden], std=init)",
             q_norm_w: &head_gain "normal([head_dim], mean=1, std=0.1)", k_norm_w: *head_gain,
             wq: "normal([heads * head_dim, hidden], std=init)", wo: "normal([hidden, heads * head_dim], std=init)",
             wk: &kv "normal([kv_heads * head_dim, hidden], std=init)", wv: *kv,
             w_gate: &each "normal([experts, ffn, hidden], std=init)", w_up: *each,
             w_down: "normal([experts, hidden, ffn], std=init)"}
    steps:
      - a: rms_norm(x, attn_norm_w)
      - q: rope(transpose(rms_norm(unflatten(linear(a, wq), 2, [heads, -1]), q_norm_w), 1, 2))
      - k: rope(transpose(rms_norm(unflatten(linear(a, wk), 2, [kv_heads, -1]), k_norm_w), 1, 2))
      - v: transpose(unflatten(linear(a, wv), 2, [kv_heads, -1]), 1, 2)
      - attended: x + linear(flatten(transpose(attention(q, k, v, causal=true), 1, 2), 2), wo)
      - h: rms_norm(attended, mlp_norm_w)
      - probs: softmax(linear(h, router), -1)
      - top: topk(probs, top_k)
      - sent: dispatch(h, top[1], experts)
      - inner: silu(grouped_linear(sent, w_gate)) * grouped_linear(sent, w_up)
      - aux: experts * sum(bincount(top[1], minlength=experts) / (len(x) * seq) * mean(probs, [0, 1]))
      - out: attended + combine(grouped_linear(inner, w_down), normalize(top[0], 1, -1))
model:
  - layers: repeat(block, n_layers, embedding(tokens[:, :seq], table))
  - loss: cross_entropy(linear(rms_norm(layers, norm_w), head_w), tokens[:, 1:]) + 0.001 * sum(stack(collect("**.aux")))
mesh: [dp: 2, ep: 2, tp: 2]
place:
  tokens: [[dp, ep], null]
  layers.*.a: {tp: replicate}
  layers.*.wq: &columns {tp: shard(0)}
  layers.*.wk: *columns
  layers.*.wv: *columns
  layers.*.wo: {tp: shard(1)}
  layers.*.attended: {tp: shard(1)}
  layers.*.w_*: [[ep, tp], null, null]
  layers.*.sent: {ep: grouped, tp: grouped}
sharding: {axis: [dp, ep], level: 3, params: {layers.*.w_*: {axis: dp}}}
train: {optimizer: adamw(lr=0.01), steps: 2}
