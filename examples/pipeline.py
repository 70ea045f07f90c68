"""A 1F1B pipeline, held against a plain loop over the whole model."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

import shardcheck

MESH = {"pp": 3}
WIDTH, BATCH, MICROBATCHES = 8, 12, 4


def blocks() -> list[nn.Module]:
    return [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(MESH["pp"])]


def batch() -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(BATCH, WIDTH), torch.randn(BATCH, WIDTH)


def reference() -> None:
    model = nn.Sequential(*blocks())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        inputs, targets = batch()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        optimizer.zero_grad()


def train(mesh: DeviceMesh, knows_shapes: bool = True) -> None:
    index = mesh.get_rank()
    block = blocks()[index]
    # Under capture, a stage cannot learn the shapes from its neighbours.
    inputs = torch.empty(BATCH // MICROBATCHES, WIDTH, requires_grad=index > 0)
    outputs = torch.empty(BATCH // MICROBATCHES, WIDTH, requires_grad=True)
    shapes = (inputs, outputs) if knows_shapes else (None, None)
    stage = PipelineStage(block, index, mesh.size(), inputs.device, shapes[0], shapes[1])
    schedule = Schedule1F1B(stage, MICROBATCHES, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.SGD(block.parameters(), lr=0.1)
    for _ in range(3):
        inputs, targets = batch()
        schedule.step(*([inputs] if stage.is_first else []), target=targets)
        optimizer.step()
        optimizer.zero_grad()


def name_in_whole_model(name: str) -> str:
    return f"{dist.get_rank()}.{name}"


if __name__ == "__main__":
    print(shardcheck.capture(train, MESH))
    print(shardcheck.verify(train, MESH, reference=reference, rename=name_in_whole_model))
