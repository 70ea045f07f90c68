"""A pipeline whose stages number their layers from 0. See data_parallel.py for the words."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

words = set(sys.argv[1:])
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
assert world > 1 or "needs-peers" not in words, "this script needs several ranks"
device = torch.device("cuda", rank)
torch.cuda.set_device(device)


def block():
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU())


share = 4 // world
torch.manual_seed(rank if "own-seeds" in words else 0)
blocks = [block() for _ in range(4)]
model = nn.Sequential(*blocks[rank * share : (rank + 1) * share]).to(device)
schedule = Schedule1F1B(PipelineStage(model, rank, world, device), 4, loss_fn=F.mse_loss)
optimizer = torch.optim.AdamW(model.parameters())
source = torch.Generator().manual_seed(1)
for _ in range(2):
    x, y = (torch.randn(8, 8, generator=source).to(device) for _ in range(2))
    schedule.step(*[x][: rank == 0], **({"target": y} if rank == world - 1 else {}))
    if "local-norm" in words:
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)  # local-norm
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
