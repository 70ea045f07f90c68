"""Bugs of specs/bugs, in PyTorch, that only values show. Each spec names its public report.

Each function takes `fixed`, and is named as its spec is. Some break the block of megatron.py.
"""

from typing import Any

import megatron
import torch
import torch.distributed as dist
from megatron import Block, SumParts, gathered, own_rows, summed
from torch import nn
from torch.distributed.device_mesh import DeviceMesh

import shardcheck


def sequence_parallel_norm_grad_not_summed(mesh: DeviceMesh, fixed: bool = False) -> None:
    class Forgetful(Block):
        def finish_gradients(self) -> None:
            """The all-reduce of the norm's gradients is missing."""

    megatron.train(mesh, Block if fixed else Forgetful)


def _with_row_parallel(layer: type[nn.Linear]) -> type[Block]:
    class Changed(Block):
        def __init__(self) -> None:
            super().__init__(layer)

    return Changed


def row_parallel_bias_added_on_every_rank(mesh: DeviceMesh, fixed: bool = False) -> None:
    class BiasFirst(nn.Linear):
        def forward(self, hidden: torch.Tensor) -> Any:
            return SumParts.apply(hidden @ self.weight.T + self.bias)

    megatron.train(mesh, Block if fixed else _with_row_parallel(BiasFirst))


def row_parallel_output_grad_reduced_again(mesh: DeviceMesh, fixed: bool = False) -> None:
    class SumBothWays(SumParts):
        @staticmethod
        def backward(_: Any, *grads: torch.Tensor) -> torch.Tensor:
            return summed(grads[0])

    class ReducesTwice(nn.Linear):
        def forward(self, hidden: torch.Tensor) -> Any:
            return SumBothWays.apply(hidden @ self.weight.T) + self.bias

    megatron.train(mesh, Block if fixed else _with_row_parallel(ReducesTwice))


def replicated_params_counted_per_rank_in_norm(mesh: DeviceMesh, fixed: bool = False) -> None:
    class Clipping(Block):
        def finish_gradients(self) -> None:
            super().finish_gradients()
            grads = {name: p.grad for name, p in self.named_parameters() if p.grad is not None}
            squares = torch.zeros(())
            for name, grad in grads.items():
                is_replicated = name.startswith("norm.") or name == "down.bias"
                if not (fixed and is_replicated and mesh.get_rank() > 0):
                    squares += grad.square().sum()
            norm = summed(squares).sqrt()
            shardcheck.observe("grad_norm", norm)
            for grad in grads.values():
                grad *= torch.clamp(0.01 / norm, max=1)

    megatron.train(mesh, Clipping)


def gather_backward_sums_identical_grads(_: DeviceMesh, fixed: bool = False) -> None:
    class Gather(torch.autograd.Function):
        @staticmethod
        def forward(_: Any, tensor: torch.Tensor) -> torch.Tensor:
            return gathered(tensor)

        @staticmethod
        def backward(_: Any, *grads: torch.Tensor) -> torch.Tensor:
            return own_rows(grads[0] if fixed else summed(grads[0]))

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = nn.Linear(8, 8, bias=False)
            self.mix = nn.Linear(8, 8, bias=False)

        def forward(self, rows: torch.Tensor) -> Any:
            return self.mix(Gather.apply(self.embed(rows)).cumsum(0))

    model = Model()
    model(own_rows(torch.randn(6, 8))).square().mean().backward()
    dist.all_reduce(model.embed.weight.grad)


def per_rank_mean_of_unequal_token_counts(mesh: DeviceMesh, fixed: bool = False) -> None:
    model = nn.Linear(8, 5, bias=False)
    inputs, labels = own_rows(torch.randn(6, 8)), own_rows(torch.tensor([1, 2, 3, 4, -100, -100]))
    total = nn.functional.cross_entropy(model(inputs), labels, reduction="sum")
    tokens = (labels >= 0).sum().double()
    (total / (summed(tokens) / mesh.size() if fixed else tokens)).backward()
    assert model.weight.grad is not None
    model.weight.grad = summed(model.weight.grad) / mesh.size()


ON_MEGATRON: dict[str, Any] = {"mesh": megatron.MESH, "place": megatron.PLACE, "copy_weights": True}
OPTIONS = {
    sequence_parallel_norm_grad_not_summed: ON_MEGATRON,
    row_parallel_bias_added_on_every_rank: ON_MEGATRON,
    row_parallel_output_grad_reduced_again: ON_MEGATRON,
    replicated_params_counted_per_rank_in_norm: ON_MEGATRON,
    gather_backward_sums_identical_grads: {"mesh": {"cp": 2}},
    per_rank_mean_of_unequal_token_counts: {"mesh": {"dp": 2}},
}

if __name__ == "__main__":
    for bug, options in OPTIONS.items():
        try:
            shardcheck.verify(bug, **options)
        except shardcheck.CheckFailed as failure:
            print(failure, end="\n\n")
