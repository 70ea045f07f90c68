import json
import os
import time
from functools import partial

import pytest

import shardcheck

pytest.importorskip("torch")

import ddp
import megatron
import torch
import torch.distributed as dist
from torch import nn


def step(model, before_update=lambda: None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.randn(4, 3)).square().sum().backward()
    before_update()
    optimizer.step()


def layers():
    return nn.Sequential(nn.Linear(3, 3), nn.Tanh())


def on_last_of_several():
    return dist.get_rank() == dist.get_world_size() - 1 > 0


def test_an_error_far_below_float32_rounding_is_found(cause):
    def train():
        model = layers()
        step(model, lambda: model[0].bias.grad.mul_(1 + 1e-9 * on_last_of_several()))

    finding = cause(shardcheck.verify, train, 3)
    assert (finding.tensor, finding.ranks) == ("grad(0.bias)", [2])
    shardcheck.verify(train, 3, rtol=1e-6)


def test_a_narrower_type_is_used_when_asked_for(tmp_path):
    shardcheck.verify(ddp.train, ddp.MESH, dtype="float32", out=tmp_path)
    assert b'"F32"' in (tmp_path / "mesh" / "rank-1.safetensors").read_bytes()


def test_a_compiled_model_is_recorded_under_its_own_names():
    report = shardcheck.verify(lambda: step(torch.compile(layers())), 2)
    assert {"1", "grad(0.weight)"} <= set(report.compared)


def test_a_lost_gradient_a_wrong_update_and_other_initial_weights_are_each_named(cause):
    def loses_gradient():
        model = layers()
        step(model, lambda: on_last_of_several() and model.zero_grad())

    def updates_wrongly():
        model = layers()
        step(model)
        model[0].weight.data += 0.01 * (dist.get_world_size() - 1)

    def starts_apart():
        torch.manual_seed(dist.get_rank())
        step(layers())

    assert cause(shardcheck.verify, loses_gradient, 2).tensor == "grad(0.bias)"
    assert cause(shardcheck.verify, updates_wrongly, 2).kind == "value"
    finding = cause(shardcheck.verify, starts_apart, 2)
    assert (finding.kind, finding.tensor) == ("replica", "0.weight")


def test_a_lost_gradient_is_found_with_no_optimizer(cause):
    def train():
        model = layers()
        model(torch.ones(4, 3)).sum().backward()
        if on_last_of_several():
            model[0].bias.grad = None

    assert cause(shardcheck.verify, train, 2).tensor == "grad(0.bias)"


def test_names_on_one_side_only_never_pass_until_they_are_renamed():
    def wrapped():
        step(nn.Sequential(layers()))

    options = {"mesh": 2, "reference": lambda: step(layers())}
    with pytest.raises(shardcheck.Inconclusive, match=r"0\.0\.weight"):
        shardcheck.verify(wrapped, **options, skip=["0"])
    report = shardcheck.verify(wrapped, **options, rename={r"^0$": "whole", r"^0\.": ""})
    assert "grad(0.weight)" in report.compared


def test_an_output_under_no_simple_placement_needs_one():
    with pytest.raises(shardcheck.Inconclusive, match=r"(?s)no placement.*gate_up"):
        place = {key: how for key, how in megatron.PLACE.items() if key != "gate_up"}
        shardcheck.verify(megatron.train, megatron.MESH, place=place, copy_weights=True)


def test_without_gradients_an_output_that_was_never_summed_does_not_pass():
    class Half(nn.Module):
        def forward(self, hidden):
            return hidden / dist.get_world_size()

    with pytest.raises(shardcheck.Inconclusive, match="no placement"):
        shardcheck.verify(lambda: nn.Sequential(nn.Linear(3, 3), Half())(torch.randn(2, 3)), 2)


def test_a_real_hang_and_a_real_mismatch_are_named_without_a_timeout(cause):
    def skips():
        if not on_last_of_several():
            dist.all_reduce(torch.ones(3))

    finding = cause(shardcheck.verify, skips, 3, timeout=3600)
    assert (finding.kind, finding.ranks, finding.file) == ("hang", [2], __file__)
    finding = cause(
        shardcheck.verify, lambda: dist.all_reduce(torch.ones(9 - on_last_of_several())), 3
    )
    assert finding.kind == "mismatch"


def test_a_slow_rank_is_no_hang():
    def train():
        time.sleep(1.2 * on_last_of_several())
        dist.barrier()
        step(layers())

    assert "grad(0.weight)" in shardcheck.verify(train, 2).compared


@pytest.mark.parametrize(
    ("mishap", "error", "words"),
    [
        (lambda: {}["key"], shardcheck.RankError, r"(?s)rank 1 failed.*KeyError"),
        (lambda: os._exit(7), shardcheck.RankError, "rank 1 died with status 7"),
        (lambda: time.sleep(600), shardcheck.Inconclusive, "raise `timeout`"),
    ],
)
def test_a_rank_that_crashes_or_stalls_ends_the_check(mishap, error, words):
    def train():
        if on_last_of_several():
            mishap()
        dist.barrier()

    with pytest.raises(error, match=words):
        shardcheck.verify(train, 2, timeout=5 if error is shardcheck.Inconclusive else 120)


def test_a_function_that_computes_nothing_is_inconclusive():
    with pytest.raises(shardcheck.Inconclusive):
        shardcheck.verify(lambda: None, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mesh": {"dp": 0}}, "a mesh is"),
        ({"place": {"0.weight": {"tp": "shard(0)"}}}, "the axes are"),
        ({"place": {"0.weight": {"dp": "split"}}}, "write replicate"),
        ({"place": {"0.wieght": {"dp": "replicate"}}}, "no tensor matches `0.wieght`"),
        ({"dtype": "int8"}, "`dtype` is one of"),
        ({"framework": "jax"}, "`framework` is"),
    ],
)
def test_bad_options_are_refused(options, words):
    check = partial(shardcheck.verify, lambda: step(layers()), mesh={"dp": 1})
    with pytest.raises(ValueError, match=words):
        check(**options)


def ends_of(record):
    lines = [file.read_text().splitlines()[-1] for file in sorted(record.glob("*.jsonl"))]
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize(
    ("stop", "how", "error", "words"),
    [
        (lambda: 1 / 0, "raised", shardcheck.RankError, "(?s)on the mesh, rank 1 failed.*Zero"),
        (lambda: os._exit(7), "died", shardcheck.RankError, "rank 1 died with status 7"),
        (lambda: time.sleep(60), "timed_out", shardcheck.Inconclusive, "rank 1 made no call"),
    ],
)
def test_how_a_rank_stops_goes_into_its_record(stop, how, error, words, tmp_path):
    def train():
        nn.Linear(2, 2)(torch.ones(2))
        if dist.get_rank() == 1:
            stop()

    with pytest.raises(error, match=words):
        shardcheck.verify(train, 2, out=tmp_path, timeout=10 if how == "timed_out" else 120)
    assert ends_of(tmp_path / "reference") == [{"event": "end"}]
    assert ends_of(tmp_path / "mesh")[-1]["how"] == how


def two_steps_of_ddp(between=lambda optimizer: None, sampled=True):
    model = nn.parallel.DistributedDataParallel(layers())
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        batch = torch.randn(4, 3)
        model(
            batch.chunk(dist.get_world_size())[dist.get_rank()] if sampled else batch
        ).mean().backward()
        between(optimizer)
        optimizer.step()


def test_a_function_whose_ranks_read_the_same_samples_gets_a_warning():
    assert shardcheck.verify(two_steps_of_ddp, 2).warnings == ()
    report = shardcheck.verify(partial(two_steps_of_ddp, sampled=False), 2)
    assert [warning.cause for warning in report.warnings] == ["same-data"]


def test_optimizer_state_that_drifts_fails_before_any_update_shows_it(cause):
    def keep_a_norm_of_its_own(optimizer):
        for param, state in optimizer.state.items():
            state["norm"] = torch.full_like(param, dist.get_rank())

    finding = cause(shardcheck.verify, partial(two_steps_of_ddp, keep_a_norm_of_its_own), 2)
    assert (finding.kind, finding.tensor) == ("replica", "norm(0.bias)")


def test_with_replay_a_function_that_needs_peers_is_held_against_its_own_loss():
    def train(mesh):
        assert mesh.size() > 1
        two_steps_of_ddp()

    assert "the ranks' own" in shardcheck.verify(train, 2, replay=True).text
