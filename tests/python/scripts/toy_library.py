"""A training library in a few lines: it shards flat master weights over the ranks, as ZeRO does."""

import os

import torch
import torch.distributed as dist
from torch import nn

__version__ = os.environ.get("TOY_RELEASE", "1.2.0")


class Engine(nn.Module):
    def __init__(self, model, rate, forgets_to_average=False):
        super().__init__()
        self.inner = model.bfloat16()
        self.divisor = 1 if forgets_to_average else dist.get_world_size()
        flat = nn.utils.parameters_to_vector(model.parameters()).detach()
        if flat.dtype != torch.bfloat16:
            raise TypeError("the engine trains in bfloat16")
        self.master = flat.chunk(dist.get_world_size())[dist.get_rank()].float()
        self.optimizer = torch.optim.Adam([self.master], lr=rate)

    def forward(self, x):
        return self.inner(x.bfloat16()).float()

    def step(self):
        gradients = torch.cat([one.grad.flatten() for one in self.parameters()]).float()
        self.master.grad = torch.empty_like(self.master)
        dist.reduce_scatter_tensor(self.master.grad, gradients)  # library's call
        self.master.grad /= self.divisor
        self.optimizer.step()
        dist.all_gather_into_tensor(gradients, self.master)
        nn.utils.vector_to_parameters(gradients.bfloat16(), self.parameters())
        self.zero_grad()
