# The ranks walk their metrics in different orders, and as all are scalars the all-reduces match,
# adding one rank's parameter norm to another's gradient norm.
# Reported in https://github.com/mosaicml/composer/issues/2513
about: A monitor that logs the norms of a sharded parameter and of its gradient.
mesh: [dp: 2]
inputs:
  x: normal([6, 4])
  target: normal([6, 3])
params:
  w: normal([4, 3], std=0.5)
model:
  - loss: mse_loss(x @ w, target)
place:
  x: {dp: shard(0)}
  target: {dp: shard(0)}
  w: {dp: shard(0)}
train:
  after:
    - norms:
        local:
          - of_param: sum(w ** 2)
          - of_grad: sum(grad(w) ** 2)
          - first: all_reduce(of_param if rank(dp) == 0 else of_grad, dp)
          - second: all_reduce(of_grad if rank(dp) == 0 else of_param, dp)
          - both: sqrt(stack([first, second] if rank(dp) == 0 else [second, first]))
expect:
  fails: {kind: replica, tensor: norms, axis: dp}
