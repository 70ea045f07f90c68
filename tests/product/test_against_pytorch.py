"""Functions, types, optimizers and schedules, against PyTorch's own.

The reference shares its kernels with the mesh, so their agreement says nothing of these.
"""

import json
import math
import re
import types

import pytest
import torch
import torch.nn.functional as F
import yaml
from safetensors.torch import load_file, save_file
from torch.distributed.pipelining import schedules


@pytest.fixture
def saved(shardcheck, tmp_path):
    def run(spec):
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        shardcheck("run", "spec.yaml", "--save", "saved.safetensors", cwd=tmp_path)
        return load_file(tmp_path / "saved.safetensors")

    return run


def by_experts(x, ids, w, b, gates):
    each = torch.einsum("bsh,bskoh->bsko", x, w[ids]) + b[ids]
    return (each.tanh() * gates[..., None]).sum(2)


def sorted_rows(x, ids):
    return x.flatten(0, 1)[ids.flatten().argsort(stable=True) // ids.shape[-1]]


FUNCTIONS = {
    "round(3 * x) * x": lambda t: (3 * t.x).round() * t.x,
    "round(floor(4 * x) / 2) + x": lambda t: ((4 * t.x).floor() / 2).round() + t.x,
    "round(x, decimals=2) * x": lambda t: t.x.round(decimals=2) * t.x,
    "sign(relu(x) - relu(-x - 1)) * x": lambda t: (t.x.relu() - (-t.x - 1).relu()).sign() * t.x,
    "log(softplus(30 * x))": lambda t: F.softplus(30 * t.x).log(),
    "softplus(x, beta=2, threshold=1)": lambda t: F.softplus(t.x, 2, 1),
    "cumprod(relu(x + 1), 1)": lambda t: (t.x + 1).relu().cumprod(1),
    "conv1d(x, w, b[:, 0], stride=2, padding=2)": lambda t: F.conv1d(t.x, t.w, t.b[:, 0], 2, 2),
    "conv1d(x, w[:, :1, :2], padding='same', dilation=2, groups=5)": lambda t: F.conv1d(
        t.x, t.w[:, :1, :2], padding="same", dilation=2, groups=5
    ),
    "sort(x, 1, descending=true)[0]": lambda t: t.x.sort(dim=1, descending=True)[0],
    "sort(x)[1] * x": lambda t: t.x.sort()[1] * t.x,
    "bincount(ids, minlength=5) * b.T": lambda t: t.ids.flatten().bincount(minlength=5) * t.b.T,
    "bincount(ids, x[..., :2], 5)": lambda t: (
        torch.zeros(5).double().index_add(0, t.ids.flatten(), t.x[..., :2].flatten())
    ),
    "norm(x)": lambda t: t.x.norm(),
    "norm(relu(x - 1), dim=-1)": lambda t: (t.x - 1).relu().norm(dim=-1),
    "norm(x, 3, [0, 2], true)": lambda t: t.x.norm(3, [0, 2], True),
    "norm(x, 'inf', 1) + norm(x, 1, 1)": lambda t: t.x.norm(math.inf, 1) + t.x.norm(1, 1),
    "normalize(x) + normalize(x, 1, -1, eps=3)": lambda t: (
        F.normalize(t.x) + F.normalize(t.x, 1, -1, eps=3)
    ),
    "masked_fill(x, x[0] > 0, -2)": lambda t: t.x.masked_fill(t.x[0] > 0, -2),
    "roll(x, [1, -7], [0, 1]) * roll(x, 3)": lambda t: t.x.roll([1, -7], [0, 1]) * t.x.roll(3),
    "eye(5, 4) * x": lambda t: torch.eye(5, 4) * t.x,
    "cast(9 * x, int32) * 1000000000 * x": lambda t: (9 * t.x).int() * 1000000000 * t.x,
    "dispatch(x, ids, 5)": lambda t: sorted_rows(t.x, t.ids),
    "combine(tanh(grouped_linear(dispatch(x, ids, 5), w, b)), x[..., :2])": lambda t: by_experts(
        t.x, t.ids, t.w, t.b, t.x[..., :2]
    ),
    "grouped_linear(x[0], w, sizes=tensor([1, 0, 0, 3, 0]))": lambda t: torch.cat(
        [t.x[0, :1] @ t.w[0].T, t.x[0, 1:4] @ t.w[3].T, torch.zeros(1, 5)]
    ),
}


@pytest.mark.parametrize("expression", FUNCTIONS)
def test_a_function_has_pytorchs_values_and_gradients(expression, saved):
    got = saved(
        {
            "mesh": [{"dp": 2}],
            "inputs": {"ids": "randint([3, 5, 2], 0, 4)"},
            "params": {"x": "normal([3, 5, 4])", "w": "normal([5, 5, 4])", "b": "normal([5, 5])"},
            "model": [
                {"y": expression},
                {"loss": "sum(flatten(y) * sin(arange(len(flatten(y))) + 0.5))"},
            ],
            "place": {"x": {"dp": "shard(0)"}},
            "train": {},
        }
    )
    params = {name: got[f"0/{name}"].requires_grad_() for name in "xwb"}
    y = FUNCTIONS[expression](types.SimpleNamespace(ids=got["0/ids"], **params))
    (y.flatten() * (torch.arange(y.numel()).double() + 0.5).sin()).sum().backward()
    torch.testing.assert_close(got["0/y"], y, rtol=1e-12, atol=1e-12)
    for name, param in params.items():
        wanted = torch.zeros_like(param) if param.grad is None else param.grad
        torch.testing.assert_close(got[f"0/grad({name})"], wanted, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_an_8_bit_type_rounds_as_pytorchs_on_and_beside_every_tie(name, saved, tmp_path):
    dtype = getattr(torch, name)
    exact = torch.arange(256, dtype=torch.uint8).view(dtype).float()
    finite = exact[exact.isfinite()].sort().values
    ties = (finite[1:] + finite[:-1]) / 2
    beside = [ties.nextafter(ties + 1), ties.nextafter(ties - 1)]
    x = torch.cat([finite, ties, *beside, torch.tensor([1e-30, 464, 465, -61439])])
    if name == "float8_e4m3fn":
        x = torch.cat([x, torch.tensor([1e30, -1e30])])
    save_file({"x": x}, tmp_path / "x.safetensors")
    got = saved(
        {
            "inputs": {"x": "load('x.safetensors')"},
            "model": [{"narrow": f"cast(x, {name})"}, {"wide": "cast(narrow, float)"}],
        }
    )
    assert torch.equal(got["0/narrow"].view(torch.uint8), x.to(dtype).view(torch.uint8))
    assert torch.equal(got["0/wide"], x.to(dtype).double())


@pytest.mark.parametrize("is_wide", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.02},
        {"lr": 0.05, "nesterov": False, "momentum": 0.5, "weight_decay": 0, "ns_steps": 3},
        {"lr": 0.02, "adjust_lr_fn": "match_rms_adamw", "ns_coefficients": (2, -1.5, 0.5)},
    ],
)
def test_muon_moves_params_as_pytorchs(options, is_wide, saved, monkeypatch):
    if is_wide:  # Without its cast to bfloat16, PyTorch's must agree to the last digits.
        monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    written = ", ".join(f"{key}={value!r}" for key, value in options.items())
    got = saved(
        {
            "mesh": [{"tp": 2}],
            "inputs": {"x": "normal([16, 4])"},
            "params": {"tall": "normal([7, 4])", "wide": "normal([4, 7])"},
            "model": [{"loss": "mse_loss(linear(tanh(linear(x, tall)), wide), x)"}],
            "place": {"tall": {"tp": "shard(0)"}, "wide": {"tp": "shard(1)"}},
            "train": {"optimizer": f"muon({written})", "steps": 3},
        }
    )
    params = {name: got[f"0/{name}"].clone() for name in ("tall", "wide")}
    muon = torch.optim.Muon(params.values(), **options)
    for step in range(3):
        for name, param in params.items():
            param.grad = got[f"{step}/grad({name})"]
        muon.step()
    for name, param in params.items():
        change = param - got[f"0/{name}"]
        error = (got[f"3/{name}"] - param).abs().max() / change.abs().max()
        assert error < (1e-10 if is_wide else 0.1)


SCHEDULES = {
    "zero_bubble": schedules.ScheduleInterleavedZeroBubble,
    "zero_bubble_v": schedules.ScheduleZBVZeroBubble,
    "dualpipe_v": schedules.ScheduleDualPipeV,
}


def pytorchs_schedule(name, stages, chunks, microbatches):
    own = [
        types.SimpleNamespace(
            num_stages=stages * chunks, group_size=stages, group_rank=0, stage_index=0, submod=None
        )
        for _ in range(chunks)
    ]
    return SCHEDULES[name](own, microbatches, loss_fn=F.mse_loss)


def passes_shown(page):
    """Each stage's passes as the page draws them, with their times."""
    data = re.search(r"<script[^>]*application/json[^>]*>(.*?)</script>", page, re.DOTALL)
    return json.loads(data[1])["results"][0]["schedule"]["passes"]


@pytest.mark.parametrize("form", ["compute_only", "compute_comms"])
@pytest.mark.parametrize(
    ("name", "stages", "chunks", "microbatches"),
    [
        *[(name, *sizes) for name in SCHEDULES for sizes in [(2, 2, 4), (3, 2, 9), (4, 2, 10)]],
        ("zero_bubble", 4, 1, 8),
        ("zero_bubble", 2, 3, 6),
        ("zero_bubble_v", 4, 2, 3),
    ],
)
def test_a_schedule_is_pytorchs_as_read_from_its_csv(
    name, stages, chunks, microbatches, form, shardcheck, root, tmp_path
):
    pytorchs_schedule(name, stages, chunks, microbatches)._dump_csv(tmp_path / "order.csv", form)
    drawn = []
    for schedule in (name, "order.csv"):
        spec = {
            "include": [str(root / "specs/starters/pipeline.yaml")],
            "vars": {"batch": 2 * microbatches},
            "mesh": [{"dp": 1}, {"pp": stages}, {"tp": 1}],
            "pipeline": {"schedule": schedule, "chunks": chunks},
            "train": {"microbatches": microbatches},
        }
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
        words = shardcheck("run", "spec.yaml", "--html", "page.html", cwd=tmp_path)
        drawn.append(passes_shown((tmp_path / "page.html").read_text()))
    assert len(drawn[0]) >= 2 * stages * chunks * microbatches
    assert drawn[0] == drawn[1]
    assert ("SEND and RECV" in words) == (form == "compute_comms")
