# After the all-to-all the buffer is ordered by sending rank and then by expert, but it is cut as if
# ordered by expert, so with two experts a rank, tokens go through the wrong one.
# Reported in https://github.com/facebookresearch/fairscale/pull/184
about: Four experts on two ranks, with tokens sent there and back.
mesh: [ep: 2]
inputs:
  x: normal([12, 3])
params:
  router: normal([3, 4])
  experts: normal([4, 3, 3])
model:
  - gates: softmax(x @ router, dim=-1)
  - y:
      in: {gates: {ep: shard(0)}}
      local:
        - arrived: all_to_all(einsum("te,th->eth", gates, x), ep, 0, 0)
        - done: einsum("eth,ehk->etk", reshape(arrived, [experts.shape[0], -1, 3]), experts)
        - returned: all_to_all(reshape(gelu(done), [4, -1, 3]), ep, 0, 0)
        - result: sum(returned, dim=0)
      out: {ep: shard(0)}
place:
  x: {ep: shard(0)}
  experts: {ep: shard(0)}
expect:
  fails: {kind: value, tensor: y}
