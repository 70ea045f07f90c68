"""Data parallelism with DistributedDataParallel."""

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel

import shardcheck

MESH = {"dp": 2}


def train(mesh: DeviceMesh) -> None:
    model = DistributedDataParallel(nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(3):
        # Every rank draws the whole batch from one seed, and takes its own rows.
        inputs, targets = (
            whole.chunk(mesh.size())[mesh.get_rank()]
            for whole in (torch.randn(12, 8), torch.randn(12, 4))
        )
        loss = nn.functional.mse_loss(model(inputs), targets)
        shardcheck.observe("loss", loss, {"dp": "partial(avg)"})
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    print(shardcheck.capture(train, MESH))
    print(shardcheck.verify(train, MESH))
