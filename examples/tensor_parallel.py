"""Tensor and sequence parallelism with DTensor."""

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

import shardcheck

MESH = {"tp": 2}


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(10, 8)
        self.norm = nn.LayerNorm(8)
        self.up = nn.Linear(8, 16)
        self.act = nn.SiLU()
        self.down = nn.Linear(16, 8)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.down(self.act(self.up(self.norm(self.embed(tokens)))))
        return output


def train(mesh: DeviceMesh) -> None:
    model = Block()
    plan = {
        "embed": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
        "norm": SequenceParallel(),
        "up": ColwiseParallel(input_layouts=Shard(1)),
        "down": RowwiseParallel(),
    }
    parallelize_module(model, mesh, plan)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        model(torch.randint(10, (3, 6))).square().mean().backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        assert isinstance(norm, DTensor)
        shardcheck.observe("grad_norm", norm.full_tensor())
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    print(shardcheck.capture(train, MESH))
    print(shardcheck.verify(train, MESH))
