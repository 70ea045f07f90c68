"""Calls that are made by hand, on whole numbers, so that every result is exact."""

import torch
import torch.distributed as dist

import shardcheck

dist.init_process_group()
rank, world = dist.get_rank(), dist.get_world_size()
device = "cuda" if torch.cuda.is_available() else "cpu"


def own(count: int) -> torch.Tensor:
    return torch.arange(count, dtype=torch.float64, device=device) * (1 - 2 * rank) + 4 * rank


def show(name: str, result: torch.Tensor) -> None:
    shardcheck.observe(name, result[None], {"world": "shard(0)"})


for name in ("SUM", "AVG", "MAX"):
    total = own(5)
    dist.all_reduce(total, getattr(dist.ReduceOp, name))
    show(name.lower(), total)

copy = own(3)
dist.broadcast(copy, world - 1)
show("broadcast", copy)

part = own(2)
dist.reduce_scatter(part, list(own(2 * world).chunk(world)))
show("reduce_scatter", part)

# Each rank sends its successor one element more than it sends the others.
sent = [1 + (peer == (rank + 1) % world) for peer in range(world)]
received = [1 + (peer == (rank - 1) % world) for peer in range(world)]
mixed = own(world + 1)
dist.all_to_all_single(mixed, own(world + 1), received, sent)
show("all_to_all", mixed)

if world > 1:
    passed = own(4)
    send = dist.P2POp(dist.isend, own(4), (rank + 1) % world)
    receive = dist.P2POp(dist.irecv, passed, (rank - 1) % world)
    for work in dist.batch_isend_irecv([send, receive]):
        work.wait()
    show("ring", passed)
dist.destroy_process_group()
