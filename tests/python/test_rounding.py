"""Rounding is no fault, and hides none."""

from functools import partial

import pytest

import shardcheck

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.nn.parallel import DistributedDataParallel


def own_rows(*shape):
    return torch.randn(shape).chunk(dist.get_world_size())[dist.get_rank()]


def on_mesh():
    return dist.get_world_size() > 1


class Attention(nn.Module):
    """The keys' bias moves all scores of a query alike, so its gradient is zero."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(16, 16) for _ in range(3))

    def forward(self, rows):
        return (self.query(rows) @ self.key(rows).mT / 4).softmax(-1) @ self.value(rows)


def encoder():
    return nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)


def train(make_model, *, autocasts=False, rate=lambda: 1e-3, before_update=lambda model: None):
    model = DistributedDataParallel(make_model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate())
    for _ in range(3):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocasts):
            outputs = model(own_rows(4, 6, 16))
        (outputs - own_rows(4, 6, 16)).square().mean().backward()
        before_update(model.module)
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize(
    ("make_model", "dtype"), [(encoder, "float64"), (encoder, "float32"), (Attention, "float32")]
)
def test_noise_that_adam_magnifies_passes(make_model, dtype):
    shardcheck.verify(partial(train, make_model), 2, dtype=dtype)


def test_an_update_is_held_against_its_change(cause):
    def check(rate):
        function = partial(train, encoder, autocasts=True, rate=rate)
        return shardcheck.verify(function, 2, dtype="float32")

    check(lambda: 1e-3)
    assert cause(check, lambda: 1e-3 * (dist.get_rank() == 0)).kind == "replica"
    finding = cause(check, lambda: 1e-3 * dist.get_world_size())
    assert (finding.kind, finding.step) == ("value", 0)


def test_a_cast_for_a_log_widens_no_other_bound():
    def logs_and_scales(model):
        model.key.weight.sum().bfloat16().item()
        model.value.weight.grad *= 1 + 1e-6 * on_mesh()

    with pytest.raises(shardcheck.Inconclusive, match=r"grad\(value.weight\)"):
        shardcheck.verify(partial(train, Attention, before_update=logs_and_scales), 2)


def test_a_narrow_reduction_on_the_mesh_alone_passes_unless_it_is_off():
    def compressed(scale):
        model = DistributedDataParallel(nn.Linear(16, 16))
        if on_mesh():
            # By its own name, DDP accepts the hook only on GPUs.
            model.register_comm_hook(None, lambda group, bucket: bf16_compress_hook(group, bucket))
        model(own_rows(8, 16)).square().mean().backward()
        model.module.weight.grad *= scale if on_mesh() else 1

    shardcheck.verify(partial(compressed, 1), 2)
    with pytest.raises(shardcheck.Inconclusive, match=r"1\.04\s+times"):
        shardcheck.verify(partial(compressed, 1.04), 2)


def test_a_tiny_gradient_is_not_taken_for_noise(cause):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.main, self.side = nn.Linear(16, 16), nn.Linear(16, 16)

        def forward(self, rows):
            return (self.main(rows) + 1e-7 * self.side(rows)).float().double()

    def doubles(model):
        model.side.weight.grad *= dist.get_world_size()

    finding = cause(shardcheck.verify, partial(train, Gated, before_update=doubles), 2)
    assert (finding.tensor, finding.factor) == ("grad(side.weight)", pytest.approx(2))
