about: Llama 3 8B on 512 ranks. The paper gives its shapes, but not its mesh.
include: [_llama3.yaml]
vars: {batch: 512, n_layers: 32, heads: 32, ffn: 14336}
mesh: [dp: 256, pp: 1, cp: 1, tp: 2]
train: {microbatches: 2}
expect: {max_memory: 80GiB}
