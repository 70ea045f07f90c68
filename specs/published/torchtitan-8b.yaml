about: >
  Llama 3.1 8B in torchtitan's benchmark of December 2024: FSDP2 on H100s of 96 GB, in eager mode,
  keeping attention and every other product. The types and that policy are inferred from its code.
include: [../models/_llama-4d-plan.yaml]
vars: {batch: 16, seq: 8192, vocab: 128256, n_layers: 32, heads: 32, kv_heads: 8, head_dim: 128, ffn: 14336}
mesh: [pp: 1, dp: 8, cp: 1, tp: 1]
dtype: bfloat16
hardware: {gpu: h100, memory: 95GiB, bandwidth: 2400GB}
sharding: {axis: [dp, cp], level: 3}
runtime: {overlap: [dp, cp]}
train:
  optimizer: adamw(lr=3e-4)
  clip_grad_norm: 1.0
  master_dtype: float32
  grad_dtype: float32
  recompute: [layers.*]
  keep: [layers.*.q, layers.*.v, layers.*.context, layers.*.gate, layers.*.mlp_out]
