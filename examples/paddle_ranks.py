"""Paddle on two ranks: a layer of distributed tensors, and data parallelism by hand."""

from typing import Any

import paddle
import paddle.distributed as dist
from paddle import nn

import shardcheck


def tensor_parallel(mesh: Any) -> None:
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
    up, down = model[0], model[2]
    up.weight = dist.shard_tensor(up.weight, mesh, [dist.Shard(1)])
    up.bias = dist.shard_tensor(up.bias, mesh, [dist.Shard(0)])
    down.weight = dist.shard_tensor(down.weight, mesh, [dist.Shard(0)])
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    for _ in range(3):
        model(paddle.randn([6, 8])).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()


def data_parallel(mesh: Any, averages: bool = True) -> None:
    """Without `averages`, the gradients are summed over the ranks and never divided."""
    ranks = mesh.get_dim_size("dp")
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
    optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters())
    for _ in range(3):
        model(paddle.randn([6, 8]).chunk(ranks)[dist.get_rank()]).square().mean().backward()
        for param in model.parameters():
            dist.all_reduce(param.grad)
            if averages:
                with paddle.no_grad():
                    param.grad.scale_(1 / ranks)
        optimizer.step()
        optimizer.clear_grad()


if __name__ == "__main__":
    print(shardcheck.verify(tensor_parallel, {"tp": 2}, framework="paddle"))
    print(shardcheck.verify(data_parallel, {"dp": 2}, framework="paddle"))
