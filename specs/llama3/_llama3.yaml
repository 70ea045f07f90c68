about: >
  What the Llama 3 models share, from "The Llama 3 Herd of Models": bfloat16, with gradients that are
  accumulated and reduced in float32, and sharding that keeps params after the forward pass. The
  float32 master weights, the optimizer's settings, the fused kernels and the overlap are typical ones.
  These specs are at true size: use `shardcheck plan` or `search`, never `run`.
include: [../models/_llama-4d-plan.yaml]
vars:
  seq: 8192
  vocab: 128256   # The paper's 128,000 and the released models' 256 special tokens.
  kv_heads: 8
  head_dim: 128
dtype: bfloat16
hardware: h100
sharding: {level: 2}
runtime: {overlap: [dp]}
train:
  optimizer: adamw(lr=8e-5, betas=(0.9, 0.95), weight_decay=0.1)
  no_decay: ["**norm_w"]
  clip_grad_norm: 1.0
  master_dtype: float32
  grad_dtype: float32
  gather_again: [layers.*.attn_in, layers.*.mlp_in]
  fused: ["**_in", normed, layers.*.gated, loss]
expect:
  counts:
    all_to_all: 0
    all_gather for head.logits: 0
