"""A Megatron-style block on plain tensors, with its own autograd functions."""

from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh

import shardcheck

MESH = {"tp": 2}
# Each rank holds its part of the gate, and then its part of the up projection.
PLACE = {
    "gate_up.*": {"tp": "strided(0, 2)"},
    "gate_up": {"tp": "strided(-1, 2)"},
    "down.weight": {"tp": "shard(1)"},
}


def summed(tensor: torch.Tensor) -> torch.Tensor:
    total = tensor.contiguous().clone()
    dist.all_reduce(total)
    return total


def gathered(tensor: torch.Tensor) -> torch.Tensor:
    whole = tensor.new_empty(len(tensor) * dist.get_world_size(), *tensor.shape[1:])
    dist.all_gather(list(whole.chunk(dist.get_world_size())), tensor.contiguous())
    return whole


def own_rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.chunk(dist.get_world_size())[dist.get_rank()]


class GatherSequence(torch.autograd.Function):
    """Into a column-parallel layer, of whose input's gradient each rank computes a part."""

    @staticmethod
    def forward(_: Any, tensor: torch.Tensor) -> torch.Tensor:
        return gathered(tensor)

    @staticmethod
    def backward(_: Any, *grads: torch.Tensor) -> torch.Tensor:
        return own_rows(summed(grads[0]))


class SumParts(torch.autograd.Function):
    """Out of a row-parallel layer. Every rank then has the whole gradient."""

    @staticmethod
    def forward(_: Any, tensor: torch.Tensor) -> torch.Tensor:
        return summed(tensor)

    @staticmethod
    def backward(_: Any, *grads: torch.Tensor) -> torch.Tensor:
        return grads[0]


class RowParallelLinear(nn.Linear):
    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        total: torch.Tensor = SumParts.apply(hidden @ self.weight.T)
        return total + self.bias


class Block(nn.Module):
    def __init__(self, down: type[nn.Linear] = RowParallelLinear) -> None:
        super().__init__()
        hidden = 12 // dist.get_world_size()
        self.norm = nn.LayerNorm(8)
        self.gate_up = nn.Linear(8, 2 * hidden)
        self.down = down(hidden, 8)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        gate, up = self.gate_up(GatherSequence.apply(self.norm(rows))).chunk(2, dim=-1)
        output: torch.Tensor = self.down(nn.functional.silu(gate) * up)
        return output

    def finish_gradients(self) -> None:
        """The norm has seen only this rank's part of the sequence."""
        for param in self.norm.parameters():
            dist.all_reduce(param.grad)


def train(_: DeviceMesh, model: type[Block] = Block) -> None:
    # The data is drawn first, as ranks of other sizes use up other amounts of random numbers.
    batches = torch.randn(3, 6, 8)
    block = model()
    optimizer = torch.optim.SGD(block.parameters(), lr=0.1)
    for sequence in batches:
        block(own_rows(sequence)).square().mean().backward()
        block.finish_gradients()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    print(shardcheck.capture(train, MESH))
    print(shardcheck.verify(train, MESH, place=PLACE, copy_weights=True))
