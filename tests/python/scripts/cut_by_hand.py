"""An MLP in Megatron's style, with hand-written collectives. See data_parallel.py for the words."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

words = set(sys.argv[1:])
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
assert world > 1 or "needs-peers" not in words, "this script needs several ranks"


class Enter(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.view_as(x)

    @staticmethod
    def backward(_, gradient):
        gradient = gradient.clone()
        if "no-backward-sum" not in words:
            dist.all_reduce(gradient)
        return gradient


class Leave(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        x = x.clone()
        dist.all_reduce(x)
        return x

    @staticmethod
    def backward(_, gradient):
        if "backward-sums-twice" in words:
            gradient = gradient.clone()
            dist.all_reduce(gradient)  # backward-sums-twice
        return gradient


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.bias = nn.Linear(4, 8), nn.Parameter(torch.ones(8))
        if "own-seeds" in words:
            torch.manual_seed(1 + rank)
        self.up, self.down = nn.Linear(8, 12 // world), nn.Linear(12 // world, 8, bias=False)
        if "interleaved" in words or "sliced" in words:
            torch.manual_seed(5)
            whole = torch.randn(12, 8)
            mine = whole[rank::world] if "interleaved" in words else whole.chunk(world)[rank]
            self.up.weight, self.down.weight = nn.Parameter(mine + 0), nn.Parameter(mine.T + 0)

    def forward(self, x):
        partial = self.down(F.gelu(self.up(Enter.apply(self.stem(x)))))
        return (
            Leave.apply(partial + self.bias)
            if "bias-each" in words
            else Leave.apply(partial) + self.bias
        )


torch.manual_seed(0)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
source = torch.Generator().manual_seed(1)
for _ in range(2):
    model(torch.randn(5, 4, generator=source)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
