"""FSDP2 over tensor parallelism, with uneven shards and recomputed activations."""

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.checkpoint import checkpoint

import shardcheck

MESH = {"dp": 2, "tp": 2}


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8)) for _ in range(2)
        )
        self.head = nn.Linear(8, 5)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        for block in self.blocks:
            hidden = hidden + checkpoint(block, hidden, use_reentrant=False)
        logits: torch.Tensor = self.head(hidden)
        return logits


def train(mesh: DeviceMesh) -> None:
    model = Model()
    dp = mesh["dp"]
    for block in model.blocks:
        parallelize_module(block, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
        fully_shard(block, mesh=dp)
    fully_shard(model, mesh=dp)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(3):
        inputs, labels = (
            whole.chunk(dp.size())[dp.get_local_rank()]
            for whole in (torch.randn(6, 8), torch.randint(5, (6,)))
        )
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    print(shardcheck.capture(train, MESH))
    print(shardcheck.verify(train, MESH))
