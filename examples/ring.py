"""Passing blocks round a ring, as ring attention does."""

import torch
import torch.distributed as dist

import shardcheck

MESH = {"cp": 4}


def pass_blocks() -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    block = torch.randn(4, 8)
    for _ in range(size - 1):
        arriving = torch.empty_like(block)
        send = dist.P2POp(dist.isend, block, (rank + 1) % size)
        receive = dist.P2POp(dist.irecv, arriving, (rank - 1) % size)
        for work in dist.batch_isend_irecv([send, receive]):
            work.wait()
        block = arriving


if __name__ == "__main__":
    print(shardcheck.capture(pass_blocks, MESH))
