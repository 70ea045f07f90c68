"""A script on toy_library.py, with flags for sweeps."""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from toy_library import Engine

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, default=0.01)
parser.add_argument("--pieces", type=int, default=1)
parser.add_argument("--sums", action="store_true")
parser.add_argument("--scale", type=float, default=1)
parser.add_argument("--last-rests", action="store_true")
args = parser.parse_args()
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
if 4 // world % args.pieces:
    raise ValueError("the batch does not divide")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4)).cuda()
engine = Engine(model, args.rate, forgets_to_average=args.sums)
for _ in range(2):
    for rows in torch.randn(4, 3).chunk(world)[rank].chunk(args.pieces):
        (engine(rows.cuda()).square().mean() * args.scale / args.pieces).backward()  # backward
    if not (args.last_rests and rank == world - 1):
        engine.step()  # step
