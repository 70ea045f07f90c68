"""DDP in float32, with several buckets, accumulation, clipping and a fused optimizer."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group()
rank, world = dist.get_rank(), dist.get_world_size()
device = "cuda" if torch.cuda.is_available() else "cpu"
layers = nn.Sequential(nn.Linear(8, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 5))
model = DistributedDataParallel(layers.to(device), bucket_cap_mb=0.0005)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, fused=True)


def backward() -> None:
    inputs, labels = torch.randn(world, 6, 8)[rank], torch.randint(5, (world, 6))[rank]
    nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device)).backward()


for _ in range(3):
    with model.no_sync():
        backward()
    backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
