about: >
  Llama 3 405B on 16,384 ranks, in the second layout of the paper's table 4. The chunk and microbatch
  counts are inferred, and so is what the backward pass keeps: the paper says only that the job fitted
  in 80 GB with no checkpointing of layers. No product runs twice here.
include: [_llama3.yaml]
vars: {batch: 2048, n_layers: 126, heads: 128, ffn: 53248}
mesh: [dp: 128, pp: 16, cp: 1, tp: 8]
# 126 layers in 128 chunks: the first holds only the embedding, the last only the head and loss.
pipeline: {schedule: interleaved, chunks: 8}
hardware: h100
train: {microbatches: 16, recompute: [layers.*.gated]}
