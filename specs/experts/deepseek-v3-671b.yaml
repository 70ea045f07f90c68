about: >
  DeepSeek-V3 at true size on 2,048 ranks, for `plan` and `search`, with the mesh and batch of its
  technical report. As there, the count of 671B leaves out the module that predicts one more token.
  The real job kept activations in FP8. In bfloat16, layers must be recomputed, and what DualPipe keeps
  for its late gradients of weights does not fit: see `--set pipeline.schedule=dualpipe_v`.
include: [../models/deepseek-v3.yaml]
vars: {batch: 15360, seq: 4096, vocab: 129280, hidden: 7168, n_dense: 3, n_moe: 58, n_mtp: 0, heads: 128, q_rank: 1536,
       kv_rank: 512, nope: 128, rot: 64, v_dim: 128, ffn: 18432, expert_ffn: 2048, experts: 256, groups: 8,
       top_groups: 4, top_k: 8}
mesh: [pp: 16, dp: 2, ep: 64]
pipeline: {schedule: 1f1b}
dtype: bfloat16
hardware: h100
train:
  microbatches: 120
  master_dtype: float32
  grad_dtype: float32
  recompute: [dense.*, layers.*]
  keep: ["**.context"]
  fused: ["**.h", "**.inner", "**.chosen", main_loss]
