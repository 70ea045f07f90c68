# Every rank computes the whole contrastive loss but backpropagates only through its own embeddings,
# and the data-parallel wrapper then averages gradients that should be summed.
# Reported in https://github.com/JohnGiorgi/DeCLUTR/pull/212
version: 1
about: A contrastive loss that every dp rank computes on the whole batch.
mesh: [dp: 4]
inputs:
  pairs: normal([8, 2, 5])
params:
  w: normal([5, 4], std=0.4)
model:
  - loss:
      local:
        - encoded: tanh(pairs @ w)
        - everyone: all_gather(encoded, dp, backward=split)
        - scores: everyone[:, 0] @ everyone[:, 1].T
        - whole: cross_entropy(scores, arange(8))
      grads: {w: {dp: partial(avg)}}
place:
  pairs: {dp: shard(0)}
train: {}
expect:
  fails: {kind: value, tensor: grad(w), factor: 0.25}
