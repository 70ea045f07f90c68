"""Tensor parallelism by DTensor, with a checkpoint. See data_parallel.py for the words."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

words = set(sys.argv[1:])
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
mesh = dist.init_device_mesh("cuda", (world,))


def build():
    torch.manual_seed(0)
    model = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
    model.extend(
        [nn.Dropout(0.2 * ("dropout" in words)), nn.Linear(8, 8)][: 2 * ("sequence" not in words)]
    )
    plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
    if "sequence" in words:
        plan = {
            "0": SequenceParallel(sequence_dim=0),
            "1": ColwiseParallel(input_layouts=Shard(0)),
            "3": RowwiseParallel(output_layouts=Shard(0)),
        }
    parallelize_module(model.cuda(), mesh, plan)
    return model, torch.optim.AdamW(model.parameters(), foreach=False)


def train(model, optimizer):
    source = torch.Generator().manual_seed(rank if {"different-data", "sequence"} & words else 0)
    torch.manual_seed(rank if "own-masks" in words else 1)  # own-masks
    for _ in range(2):
        batch = torch.randn(6, 8, generator=source).cuda()
        model(batch).square().sum().backward()  # different-data
        optimizer.step()
        optimizer.zero_grad()


model, optimizer = build()
train(model, optimizer)
if "resumes" in words:
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, f"{rank}.pt")
    model, optimizer = build()
    saved = torch.load(f"{rank}.pt", weights_only=False)  # loses-state
    if "rank-0-loads" not in words or rank == 0:
        model.load_state_dict(saved["model"])
    if "loses-state" not in words:
        optimizer.load_state_dict(saved["optimizer"])
    train(model, optimizer)
dist.destroy_process_group()
