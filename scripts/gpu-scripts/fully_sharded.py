"""FSDP2 in float64, with uneven shards and recomputed attention."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(7, 21, bias=False)

    def attend(self, hidden: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(hidden).chunk(3, dim=-1)
        return nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        attended: torch.Tensor = checkpoint(self.attend, hidden, use_reentrant=False)
        return hidden + attended


dist.init_process_group()
rank, world = dist.get_rank(), dist.get_world_size()
device = "cuda" if torch.cuda.is_available() else "cpu"
mesh = init_device_mesh(device, (world,))
model = nn.Sequential(Block(), Block(), nn.Linear(7, 3)).double()
for module in (model[0], model[1], model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
for _ in range(2):
    model(torch.randn(world, 2, 5, 7)[rank].double().to(device)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
