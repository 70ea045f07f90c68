# A rank whose expert got no tokens returns a fresh tensor, which cuts its graph, so it leaves out
# the backward all-to-all that its peer waits in.
# Reported in https://github.com/PaddlePaddle/PaddleFormers/pull/3010
about: Two experts on two ranks, in a step where every token picks the first.
mesh: [ep: 2]
inputs:
  x: normal([6, 4])
  target: normal([6, 4])
params:
  w: normal([4, 4], std=0.5)
  experts: normal([2, 4, 4], std=0.5)
model:
  - h: x @ w
  - y:
      in: {h: {ep: shard(0)}}
      local:
        - arrived: all_to_all(stack([h, zeros_like(h)]), ep, 0, 1)
        - done: gelu(arrived @ experts) if rank(ep) == 0 else zeros([1, 6, 4])
        - returned: all_to_all(done, ep, 1, 0)
        - result: h + returned[0]
      out: {ep: shard(0)}
      reference: h + gelu(h @ experts[0])
  - loss: mse_loss(y, target)
place:
  x: {ep: shard(0)}
  target: {ep: shard(0)}
  experts: {ep: shard(0)}
train: {}
expect:
  fails: {kind: mismatch, axis: ep}
