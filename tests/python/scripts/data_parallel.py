"""Data parallelism in several styles. Each word among the arguments turns one variation on.

A line that ends in `# NAME` is the one to change for the fault of that name.
"""

import contextlib
import sys

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

words = set(sys.argv[1:])
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
assert world > 1 or "needs-peers" not in words, "this script needs several ranks"
torch.cuda.set_device(rank)
ROWS, STEPS = 4, 3
passes = 4 // world if "accumulates" in words else 1


class Centre(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


def batches():
    source = torch.Generator().manual_seed(7)
    table = torch.randn(96, 8, generator=source)
    if "numpy" in words:
        numbers = np.random.default_rng(rank)
        while True:
            rows = torch.from_numpy(numbers.normal(size=(ROWS, 8)).astype(np.float32))
            yield rows[:, :6], rows[:, 6:]
    elif "slices" in words:
        for start in range(rank * ROWS, len(table), world * ROWS):
            rows = table[start : start + ROWS]
            yield rows[:, :6], rows[:, 6:]
    else:
        data = TensorDataset(table[:, :6], table[:, 6:])
        sampler = None if "same-data" in words else DistributedSampler(data)
        workers = int("workers" in words)
        yield from DataLoader(data, ROWS, sampler=sampler, num_workers=workers)  # same-data


torch.manual_seed(rank if "initial-weights" in words else 0)
middle = (
    nn.BatchNorm1d(16) if "batch-norm" in words else Centre() if "mixes" in words else nn.Tanh()
)
net = nn.Sequential(nn.Linear(6, 16), middle, nn.Dropout(0.25), nn.Linear(16, 2)).cuda()
if "sync-batch-norm" in words:
    net.insert(1, nn.SyncBatchNorm(16).cuda())
if "not-finite" in words:
    net[0].bias.data[0] = torch.nan
if "same-mask" not in words:
    torch.manual_seed(1 + rank)
by_hand = bool({"by-hand", "no-optimizer"} & words)
if "fsdp1" in words:
    model = FullyShardedDataParallel(net, device_id=rank, use_orig_params="orig" in words)
elif "fsdp2" in words:
    model = fully_shard(net).to(torch.float32).cuda()
else:
    model = net if by_hand else nn.parallel.DistributedDataParallel(net)
params = list(model.parameters())
assert params[0].dtype == torch.float32
held = [one.detach().clone().requires_grad_() for one in params] if "masters" in words else params
if "zero" in words:
    from torch.distributed.optim import ZeroRedundancyOptimizer  # Importing it is slow.

    optimizer = ZeroRedundancyOptimizer(held, torch.optim.AdamW, lr=0.01)
elif "no-optimizer" not in words:
    optimizer = torch.optim.AdamW(held, lr=0.01)


def backward(x, y):
    if "bfloat16" in words:  # Only a cast to another type copies.
        narrow = x.bfloat16()
        assert (narrow * 2).dtype == torch.bfloat16 and (narrow * x).dtype == torch.float32
        assert narrow.to(torch.bfloat16) is narrow and narrow.float() is not narrow
    if "noise" in words:
        x = x + torch.randn_like(x)
    with torch.autocast("cuda", dtype=torch.bfloat16, enabled="bfloat16" in words):
        predicted = (model.module if "bypass" in words else model)(x.cuda())  # bypass
    if "gathers" in words:
        parts = [torch.empty_like(predicted) for _ in range(world)]
        dist.all_gather(parts, predicted)  # gathers
        predicted = (
            predicted + torch.cat(parts).mean(0) if world > 1 else predicted + predicted.mean(0)
        )
    loss = F.mse_loss(predicted.float(), y.cuda(), reduction="sum" if "sums" in words else "mean")
    if "learns-nothing" in words:
        loss = loss * 0
    if "divides-twice" in words:
        loss = loss / world  # divides-twice
    if "slightly-off" in words and world > 1:
        loss = loss * (1 + 1e-6)  # slightly-off
    (loss / passes).backward()


def reduce_and_clip():
    for param in params[1:] if "forgets" in words else params if by_hand else []:
        dist.all_reduce(param.grad)  # forgets
        param.grad /= 1 if "sum-for-mean" in words else world
    if "averages-twice" in words:
        for param in params:
            param.grad /= world  # averages-twice
    if "local-norm" in words:
        nn.utils.clip_grad_norm_(params, 0.01)  # local-norm
    elif "clips" in words:
        model.clip_grad_norm_(0.01) if "fsdp1" in words else nn.utils.clip_grad_norm_(params, 0.01)


source = batches()
for step in range(STEPS):
    for number in range(passes):
        waits = number < passes - 1 or "never-syncs" in words
        with model.no_sync() if waits and not by_hand else contextlib.nullcontext():  # never-syncs
            backward(*next(source))
    reduce_and_clip()
    if "no-optimizer" in words:
        for param in params:
            param.data -= 0.1 * param.grad
    else:
        if "own-rate" in words and step:
            optimizer.param_groups[0]["lr"] = 0.01 / (1 + rank)  # own-rate
        for master, param in zip(held, params, strict=True):
            master.grad = param.grad
        optimizer.step()
    for master, param in zip(held, params, strict=True):
        if master is not param:
            param.data.copy_(master)
    model.zero_grad()
dist.destroy_process_group()
