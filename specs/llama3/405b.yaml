about: >
  Llama 3 405B on 16,384 ranks, in the second layout of the paper's table 4. The chunk and microbatch
  counts are inferred. Its planned peak is well over the 80 GiB that the real job fitted in: this plan
  has all 128 passes of a stage in flight, and keeps the gathered input of each projection.
include: [_llama3.yaml]
vars: {batch: 2048, n_layers: 126, heads: 128, ffn: 53248}
mesh: [dp: 128, pp: 16, cp: 1, tp: 8]
# 126 layers in 128 chunks: the first holds only the embedding, the last only the head and loss.
pipeline: {schedule: interleaved, chunks: 8}
train: {microbatches: 16}
