"""A small model under DDP. Like the other scripts here, it takes GPUs if it finds them."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--lr", type=float, default=1e-3)
args = parser.parse_args()

device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
torch.manual_seed(0)
samples = 8 * args.steps * dist.get_world_size()
data = TensorDataset(torch.randn(samples, 32), torch.randint(10, (samples,)))
layers = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 10))
model = nn.parallel.DistributedDataParallel(layers.to(device))
optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
for x, y in DataLoader(data, batch_size=8, sampler=DistributedSampler(data)):
    nn.functional.cross_entropy(model(x.to(device)), y.to(device)).backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
