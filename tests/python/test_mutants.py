"""Seeded faults in a right program, on two axes. None that changes its result may pass.

The result is each rank's final params, which it saves itself, so the checker has no say in it.
"""

import random
from dataclasses import dataclass
from functools import partial

import pytest

import shardcheck

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from torch import nn

MESH = {"dp": 2, "tp": 2}
PLACE = {"up.weight": {"tp": "shard(0)"}, "down.weight": {"tp": "shard(1)"}}
STEPS = 2
STYLES = {
    "plain": "float32",
    "masters": "float32",
    "closure": "float64",
    "bfloat16": "bfloat16",
    "bfloat16 with masters": "bfloat16",
}
AVERAGES = ["embed.weight", "up.weight", "down.weight"]
COLLECTIVES = ["forward", "backward", *AVERAGES]
SITES = {
    "dropped": COLLECTIVES,
    "doubled": COLLECTIVES,
    "on the wrong group": COLLECTIVES,
    "summed": AVERAGES,
    "not awaited": COLLECTIVES,
    "skipped": ["update"],
}


@dataclass(frozen=True)
class Mutation:
    kind: str
    site: str
    step: int
    ranks: tuple[int, ...]

    @classmethod
    def drawn(cls, kind, seed):
        draw = random.Random(f"{kind} {seed}")
        # A call that only one rank changes is a plain hang, so most are changed on all.
        on_one = draw.random() < (0.5 if kind in ("summed", "skipped") else 0.2)
        ranks = (draw.randrange(4),) if on_one else (0, 1, 2, 3)
        return cls(kind, draw.choice(SITES[kind]), draw.randrange(STEPS), ranks)


class Program:
    def __init__(self, mesh, mutation):
        self.mesh, self.mutation, self.step = mesh, mutation, 0

    def fault_at(self, site):
        own = self.mutation
        is_here = own and (own.site, own.step) == (site, self.step)
        return own.kind if is_here and dist.get_rank() in own.ranks else None

    def reduce(self, tensor, site, axis):
        fault = self.fault_at(site)
        used = {"dp": "tp", "tp": "dp"}[axis] if fault == "on the wrong group" else axis
        for _ in range({"dropped": 0, "doubled": 2}.get(fault, 1)):
            work = dist.all_reduce(tensor, group=self.mesh.get_group(used), async_op=True)
            if fault != "not awaited":
                work.wait()
        if site in AVERAGES and fault != "summed":
            tensor /= self.mesh[axis].size()
        return tensor


class Mlp(nn.Module):
    def __init__(self, program):
        super().__init__()
        hidden = 8 // program.mesh["tp"].size()
        self.program = program
        self.embed = nn.Linear(4, 4, bias=False)
        self.up = nn.Linear(4, hidden, bias=False)
        self.down = nn.Linear(hidden, 4, bias=False)

    def forward(self, rows):
        reduce = self.program.reduce
        hidden = self.embed(rows).clone()
        hidden.register_hook(lambda gradient: reduce(gradient.clone(), "backward", "tp"))
        part = self.down(self.up(hidden).tanh())
        return part + (reduce(part.detach().clone(), "forward", "tp") - part.detach())


def train(mesh, style, mutation, folder):
    is_reference = mesh.size() == 1
    program = Program(mesh, None if is_reference else mutation)
    batches = torch.randn(STEPS, 2, 8, 4).chunk(mesh["dp"].size(), 2)[mesh["dp"].get_local_rank()]
    model = Mlp(program)
    params = dict(model.named_parameters())
    masters = {name: param.detach().float().clone() for name, param in params.items()}
    held = masters if "masters" in style else params
    optimizer = torch.optim.AdamW(held.values(), lr=0.01)

    def compute_gradients():
        inputs, targets = batches[program.step]
        model.zero_grad()
        (model(inputs) - targets).square().mean().backward()
        for name, param in params.items():
            held[name].grad = program.reduce(param.grad.to(held[name].dtype), name, "dp")

    for program.step in range(STEPS):
        skips = program.fault_at("update")
        if style != "closure" or skips:
            compute_gradients()
        if not skips:
            optimizer.step(compute_gradients if style == "closure" else None)
        for name, param in params.items():
            param.data.copy_(held[name])
    if not is_reference:
        result = nn.utils.parameters_to_vector(params.values()).tolist()
        (folder / str(dist.get_rank())).write_text(repr(result))


def run(style, mutation, folder):
    """The verdict, and the result of each rank that has finished."""
    function = partial(train, style=style, mutation=mutation, folder=folder)
    try:
        status = shardcheck.verify(
            function, MESH, place=PLACE, copy_weights=True, dtype=STYLES[style]
        ).status
    except shardcheck.CheckFailed:
        status = "fail"
    except shardcheck.Inconclusive:
        status = "inconclusive"
    return status, {file.name: file.read_text() for file in folder.iterdir()}


@pytest.mark.parametrize("style", STYLES)
def test_the_original_passes_and_each_mutant_fails(style, tmp_path_factory):
    status, result = run(style, None, tmp_path_factory.mktemp("original"))
    assert (status, len(result)) == ("pass", 4)
    for kind in SITES:
        mutation = Mutation.drawn(kind, seed=style)
        status, mutated = run(style, mutation, tmp_path_factory.mktemp("mutant"))
        # Without its wait, timing decides the result. The verdict must not depend on that.
        if kind != "not awaited":
            assert mutated != result, f"{mutation} changes nothing, so it tests nothing"
        assert status == "fail", mutation
