"""A script for torchrun and GPUs, which knows nothing of shardcheck.

shardcheck capture --world 4 examples/gpu_script.py
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import init_process_group
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    init_process_group("nccl")
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    model = DistributedDataParallel(nn.Linear(8, 4).to(device), device_ids=[device])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(1_000_000):
        loss = model(torch.randn(16, 8, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(loss.detach(), op=dist.ReduceOp.AVG)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
