"""A cast widens the bounds however it is written, and nothing else does."""

import json

import pytest

import shardcheck

pytest.importorskip("torch")

import torch
import torch.distributed as dist


def narrow(dtype=torch.float32):
    return torch.zeros(4, dtype=dtype)


def event_after(compute, folder):
    """Of what `compute` makes of a float64 tensor."""
    with shardcheck.recording(folder):
        shardcheck.observe("result", compute(torch.ones(4, dtype=torch.float64)))
    events = map(json.loads, (folder / "rank-0.jsonl").read_text().splitlines())
    return next(event for event in events if event.get("name") == "result")


def precision_after(compute, folder):
    return event_after(lambda wide: (compute(wide), wide)[1], folder)["precision"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("compute", "precision"),
    [
        (lambda x: x.float(), "float32"),
        (lambda x: x.to("cpu", torch.bfloat16), "bfloat16"),
        (lambda x: x.type_as(narrow(torch.float16)), "float16"),
        (lambda x: narrow().copy_(x), "float32"),
        (lambda x: narrow().add_(x), "float32"),
        (lambda x: torch.cat([x[:2], x[2:]], out=narrow()), "float32"),
        (lambda x: torch._foreach_copy_([narrow()], [x]), "float32"),
        (lambda x: x.sum(dtype=torch.float32), "float32"),
        (lambda x: x.copy_(narrow()), "float64"),
        (lambda x: narrow().expand_as(x).double(), "float64"),
        (lambda x: torch.zeros_like(x, dtype=torch.bfloat16), "float64"),
        (lambda x: x.new_ones(2, dtype=torch.bfloat16), "float64"),
        (lambda x: x.view(torch.bfloat16), "float64"),
        (lambda x: torch._foreach_copy_([narrow(), x], [narrow(), x.clone()]), "float64"),
    ],
)
def test_only_an_op_that_rounds_values_lowers_the_precision(mode, compute, precision, tmp_path):
    assert precision_after(mode()(compute), tmp_path) == precision


def written_through_a_view(wide):
    wide[:2].copy_(wide[2:].bfloat16())
    return wide


def beside_a_rounded_one(wide):
    torch._foreach_add_([wide.clone(), wide], [wide.bfloat16().double(), wide.clone()])
    return wide


def running_mean_of(rows):
    mean, variance = torch.zeros(2, 2, dtype=torch.float64).clone().unbind()
    torch.nn.functional.batch_norm(rows.view(2, 2), mean, variance, training=True)
    return mean


@pytest.mark.parametrize(
    ("compute", "precision"),
    [
        (lambda x: x.bfloat16().double() * 2, "bfloat16"),
        (lambda x: x + x.float().sum() + x.half(), "float16"),
        (lambda x: x + narrow().sum(), "float32"),
        (lambda x: torch.view_as_complex(x.float().view(2, 2)).conj().abs().double(), "float32"),
        (lambda x: x.half().double().to_sparse() * 2, "float16"),
        (lambda x: running_mean_of(x.half().double()), "float16"),
        (written_through_a_view, "bfloat16"),
        (lambda x: (x.bfloat16(), x * 2)[1], "float64"),
        (lambda x: x * narrow().cos(), "float64"),
        (lambda x: x[x.bfloat16().argmax()], "float64"),
        (beside_a_rounded_one, "float64"),
    ],
)
def test_a_tensor_is_as_precise_as_what_it_is_computed_from(compute, precision, tmp_path):
    assert event_after(compute, tmp_path)["own_precision"] == precision


def test_a_sum_through_a_narrow_bucket_passes_and_a_wrong_one_does_not(cause):
    def train(reduces=True):
        rows = torch.randn(64, 4).chunk(dist.get_world_size())[dist.get_rank()]
        bucket = narrow().copy_(rows.sum(0))
        if reduces:
            dist.all_reduce(bucket)
        shardcheck.observe("total", bucket.double())

    assert "casts to float32" in shardcheck.verify(train, 2).text
    assert cause(shardcheck.verify, lambda: train(reduces=False), 2).tensor == "total"
