about: >
  Load-balanced context parallelism with a document mask. Of 2n chunks, rank i holds chunks i and
  2n - 1 - i, so every rank has the same share of the causal work.
include: [../models/_llama.yaml]
vars: {seq: 16}
mesh: [cp: 4]
replace:
  block.context: attention(q, k, v, causal=true, mask=arange(seq)[:, none] // 6 == arange(seq) // 6)
place:
  tokens: {cp: zigzag(1)}
  targets: {cp: zigzag(1)}
  coin: {cp: zigzag(1)}
  layers.*.k: {cp: replicate}
  layers.*.v: {cp: replicate}
train:
  optimizer: sgd(lr=0.1)
expect:
  placements:
    layers.*.context: {cp: zigzag(2)}
  counts:
    all_gather(cp): 2 * n_layers
    reduce_scatter(cp): 2 * n_layers
    all_gather for head.*: 0   # The logits are never gathered.
