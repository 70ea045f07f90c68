about: >
  The 8B model of Hugging Face's Ultra-Scale Playbook, as nanotron trained it on H100s. The playbook
  gives each run's mesh, microbatches and ZeRO level. The shapes, types and kernels are inferred from
  nanotron's scripts and defaults. The network's efficiency and latency, and the size of a bucket,
  are fitted by bench/planner.
include: [../models/_llama-4d-plan.yaml]
vars: {batch: 256, seq: 4096, vocab: 131072, n_layers: 32, heads: 32, kv_heads: 32, head_dim: 128, ffn: 14336}
mesh: [pp: 1, dp: 4, cp: 1, tp: 2]
dtype: bfloat16
hardware:
  gpu: h100
  links:
    - {ranks: 8, bandwidth: 450GB}
    - {bandwidth: 50GB, efficiency: 0.389, latency: 39us}
sharding: {level: 1, bucket: 256MiB}
runtime: {streams: 2}
train:
  optimizer: adamw(lr=3e-4)
  clip_grad_norm: 1.0
  master_dtype: float32
  grad_dtype: float32
  microbatches: 64
  gather_again: [layers.*.attn_in, layers.*.mlp_in]
  fused: ["**_in", normed]
