# An expert's gradient already adds up the mean losses of all ranks of its expert group, but is
# averaged only over that expert's replicas, so it is too large by the size of the group.
# Reported in https://github.com/deepspeedai/DeepSpeed/issues/6545
about: Expert parallelism in which each rank differentiates the mean loss of its own tokens.
mesh: [dp: 2, ep: 4]
inputs:
  x: normal([16, 3])
  target: normal([16, 3])
params:
  router: normal([3, 4])
  experts: normal([4, 3, 3], std=0.5)
model:
  - loss:
      local:
        - gates: softmax(x @ router, dim=-1)
        - choice: cast(one_hot(argmax(gates, dim=1), 4), float)
        - arrived: all_to_all(einsum("te,th->eth", choice, x), ep, 0, 1)
        - weights: experts
        - returned: all_to_all(gelu(arrived @ weights), ep, 1, 0)
        - own: mse_loss(einsum("te,eth->th", choice * gates, returned), target)
        - logged: all_reduce(own, [dp, ep], op=avg, backward=identity)
      grads:
        router: {dp: partial(avg), ep: partial(avg)}
        experts: {dp: partial(avg)}
place:
  x: {dp: shard(0), ep: shard(0)}
  target: {dp: shard(0), ep: shard(0)}
  experts: {ep: shard(0)}
train:
  optimizer: sgd(lr=0.1)
expect:
  fails: {kind: value, tensor: grad(experts), axis: ep, factor: 4}
