about: >
  Qwen3-235B-A22B at true size, for `plan` and `search`. Its training plan is not published; this one
  has 256 ranks, and keeps the all-to-alls within a node.
include: [../models/qwen3-moe.yaml]
vars: {batch: 2048, seq: 4096, vocab: 151936, hidden: 4096, n_layers: 94, heads: 64, kv_heads: 4, head_dim: 128,
       experts: 128, top_k: 8, ffn: 1536}
mesh: [pp: 4, dp: 8, ep: 4, tp: 2]
pipeline: {axis: pp, split: layers}
dtype: bfloat16
hardware: h100
runtime: {overlap: [dp]}
train:
  microbatches: 32
  master_dtype: float32
  grad_dtype: float32
  recompute: [layers.*]
  fused: [layers.*.a, layers.*.h, layers.*.inner, loss]
