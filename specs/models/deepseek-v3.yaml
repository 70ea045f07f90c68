about: >
  DeepSeek-V3, shrunken: latent attention, dropless experts with a group-limited router and a shared
  expert, and `n_mtp` more predicted tokens (0 or 1). A router's bias follows its experts' load.
vars: {batch: 16, seq: 8, vocab: 32, hidden: 12, n_dense: 1, n_moe: 3, n_mtp: 1, heads: 4, q_rank: 6, kv_rank: 5, nope: 4,
       rot: 2, v_dim: 4, ffn: 20, expert_ffn: 6, experts: 8, groups: 4, top_groups: 2, top_k: 2, init: hidden ** -0.5}
inputs: {tokens: "randint([batch, seq + 2], 0, vocab)"}
params:
  table: normal([vocab, hidden])
  head_w: normal([vocab, hidden], std=init)
  norm_w: &gain normal([hidden], mean=1, std=0.1)
modules:
  mla:
    args: [x]
    params:
      norm_w: *gain
      q_down: normal([q_rank, hidden], std=init)
      q_norm_w: normal([q_rank], mean=1, std=0.1)
      q_up: normal([heads * (nope + rot), q_rank], std=init)
      kv_down: normal([kv_rank + rot, hidden], std=init)
      kv_norm_w: normal([kv_rank], mean=1, std=0.1)
      kv_up: normal([heads * (nope + v_dim), kv_rank], std=init)
      wo: normal([hidden, heads * v_dim], std=init)
    steps:
      - h: rms_norm(x, norm_w)
      - q: transpose(unflatten(linear(rms_norm(linear(h, q_down), q_norm_w), q_up), 2, [heads, -1]), 1, 2)
      - latent: linear(h, kv_down)
      - kv: transpose(unflatten(linear(rms_norm(latent[..., :kv_rank], kv_norm_w), kv_up), 2, [heads, -1]), 1, 2)
      - k: cat([kv[..., :nope], expand(rope(latent[:, none, :, kv_rank:]), [-1, heads, -1, -1])], -1)
      - context: attention(cat([q[..., :nope], rope(q[..., nope:])], -1), k, kv[..., nope:], causal=true)
      - out: x + linear(flatten(transpose(context, 1, 2), 2), wo)
  swiglu:
    args: [h, width]
    params: {gate: &wide "normal([width, hidden], std=init)", up: *wide, down: "normal([hidden, width], std=init)"}
    steps: [out: "linear(silu(linear(h, gate)) * linear(h, up), down)"]
  dense_layer:
    args: [x]
    params: {norm_w: *gain}
    steps: [attn: mla(x), mlp: "swiglu(rms_norm(attn, norm_w), ffn)", out: attn + mlp]
  moe_layer:
    args: [x]
    params:
      norm_w: *gain
      router: normal([experts, hidden], std=init)
      bias: normal([experts], std=0.01)
      w_gate: &each normal([experts, expert_ffn, hidden], std=init)
      w_up: *each
      w_down: normal([experts, hidden, expert_ffn], std=init)
    steps:
      - attn: mla(x)
      - h: rms_norm(attn, norm_w)
      - scores: sigmoid(linear(h, router))
      - biased: unflatten(detach(scores + bias), 2, [groups, -1])
      - allowed: sum(one_hot(topk(sum(topk(biased, 2)[0], -1), top_groups)[1], groups), 2) > 0
      - choice: topk(flatten(where(allowed[..., none], biased, -1e9), 2), top_k)[1]
      - sent: dispatch(h, choice, experts)
      - inner: silu(grouped_linear(sent, w_gate)) * grouped_linear(sent, w_up)
      - routed: combine(grouped_linear(inner, w_down), 2.5 * normalize(gather(scores, 2, choice), 1, -1))
      - shared: swiglu(h, expert_ffn)
      - chosen: cast(sum(one_hot(choice, experts), 2), float)
      - load: sum(chosen, [0, 1])
      - aux: mean(sum(mean(chosen, 1) * mean(normalize(scores, 1, -1), 1), -1)) * experts / top_k
      - out: attn + shared + routed
  next_token:
    args: [x]
    params: {x_norm_w: *gain, e_norm_w: *gain, merge: "normal([hidden, 2 * hidden], std=init)"}
    steps: [layer: "moe_layer(linear(cat([rms_norm(x[0], x_norm_w), rms_norm(x[1], e_norm_w)], -1), merge))"]
model:
  - dense: repeat(dense_layer, n_dense, embedding(tokens[:, :seq], table))
  - layers: repeat(moe_layer, n_moe, dense)
  - main_loss: cross_entropy(linear(rms_norm(layers, norm_w), head_w), tokens[:, 1:-1])
  - mtp: repeat(next_token, n_mtp, [layers, embedding(tokens[:, 1:-1], table)] if n_mtp else 0)
  - mtp_loss: cross_entropy(linear(rms_norm(mtp, norm_w), head_w), tokens[:, 2:]) if n_mtp else 0
  - loss: main_loss + 0.3 * mtp_loss + 0.0001 * sum(stack(collect("**.aux")))
mesh: [pp: 2, dp: 2, ep: 2]
pipeline: {axis: pp, split: [dense, layers], schedule: dualpipe_v}
place: {tokens: [[dp, ep], null], "**.w_*": {ep: shard(0)}, "**.sent": {ep: grouped}}
sharding: {axis: [dp, ep], level: 1, params: {"**.w_*": {axis: dp}}}
train:
  optimizer: adamw(lr=0.01)
  params: {"**.bias": {update: [next(param): param + 0.001 * sign(mean(load) - load)]}}
  clip_grad_norm: 1
  microbatches: 4
  steps: 2
