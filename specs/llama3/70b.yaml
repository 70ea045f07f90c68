about: Llama 3 70B on 2,048 ranks. The paper gives its shapes, but not its mesh.
include: [_llama3.yaml]
vars: {batch: 1024, n_layers: 80, heads: 64, ffn: 28672}
mesh: [dp: 64, pp: 4, cp: 1, tp: 8]
pipeline: {schedule: interleaved, chunks: 4}
train: {microbatches: 16}
expect: {max_memory: 80GiB}
