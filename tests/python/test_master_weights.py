"""Optimizers that hold copies of the params. Adam hides a gradient's scale from the update."""

from functools import partial

import pytest

import shardcheck

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

DP = {"dp": 2}
GRADIENTS = {f"grad({layer}.{name})" for layer in range(4) for name in ("weight", "bias")}


def make_model(dtype=torch.float32):
    """The norms start equal, so values alone do not tell their masters apart."""
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.LayerNorm(8)).to(
        dtype
    )


def backward(model):
    inputs, targets = (
        whole.chunk(dist.get_world_size())[dist.get_rank()].to(model[0].weight.dtype)
        for whole in torch.randn(2, 8, 8, generator=torch.Generator().manual_seed(1))
    )
    (model(inputs) - targets).square().mean().backward()


def reduce(gradient, averages):
    dist.all_reduce(gradient)
    gradient /= dist.get_world_size() if averages else 1


def plain():
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        backward(model)
        optimizer.step()
        model.zero_grad()


def with_masters(averages=True, dtype=torch.float32, reduces="params", order=1, seeds_apart=False):
    if seeds_apart:
        torch.manual_seed(dist.get_rank())
    model = make_model(dtype)
    pairs = [(param, param.detach().float().clone()) for param in model.parameters()]
    optimizer = torch.optim.Adam([master for _, master in pairs[::order]])
    for _ in range(2):
        backward(model)
        for param, master in pairs:
            if reduces == "params":
                reduce(param.grad, averages)
            master.grad = param.grad.float().clone()
            if reduces == "masters":
                reduce(master.grad, averages)
        optimizer.step()
        model.zero_grad()
        for param, master in pairs:
            param.data.copy_(master)


def with_masters_filled_in_the_step(averages=True, keeps_gradients=True):
    model = make_model()
    pairs = [(param, param.detach().clone()) for param in model.parameters()]

    class SignDescent(torch.optim.Optimizer):
        def step(self):
            for param, master in pairs:
                reduce(param.grad, averages)
                master -= 1e-3 * param.grad.sign()
                master.grad = param.grad if keeps_gradients else None
                param.grad = None
                param.data.copy_(master)

    optimizer = SignDescent([master for _, master in pairs], {})
    backward(model)
    optimizer.step()


def with_flat_master(averages=True, observes=False, optimizer_class=torch.optim.Adam):
    model = make_model()
    flat = nn.utils.parameters_to_vector(model.parameters()).detach()
    optimizer = optimizer_class([flat])
    backward(model)
    flat.grad = torch.cat([param.grad.flatten() for param in model.parameters()])
    reduce(flat.grad, averages)
    if observes:
        shardcheck.observe("flat_gradient", flat.grad)
    optimizer.step()
    nn.utils.vector_to_parameters(flat.clone(), model.parameters())


@pytest.mark.parametrize(
    "train",
    [
        with_masters,
        partial(with_masters, reduces="masters"),
        partial(with_masters, dtype=torch.bfloat16, reduces="masters"),
        with_masters_filled_in_the_step,
    ],
    ids=["reduced on params", "reduced on masters", "bfloat16", "filled in the step"],
)
def test_summed_gradients_are_named_and_averaged_ones_pass(cause, train):
    finding = cause(shardcheck.verify, partial(train, averages=False), DP, dtype="float32")
    assert (finding.tensor, finding.step) == ("grad(3.bias)", 0)
    assert finding.factor == pytest.approx(2, rel=0.02)
    assert set(shardcheck.verify(train, DP, dtype="float32").compared) >= GRADIENTS


@pytest.mark.parametrize(
    "options", [{"order": -1}, {"reduces": "masters"}], ids=["by gradient", "by order"]
)
def test_masters_of_equal_params_get_the_names_of_a_loop_without_masters(options):
    report = shardcheck.verify(partial(with_masters, **options), DP, reference=plain)
    assert set(report.compared) >= GRADIENTS


def test_copied_weights_reach_the_masters():
    report = shardcheck.verify(partial(with_masters, seeds_apart=True), DP, copy_weights=True)
    assert set(report.compared) >= GRADIENTS


def test_a_plain_master_of_a_sharded_param_is_placed_as_that_param(cause):
    def train(mesh, scale=1):
        model = fully_shard(make_model(), mesh=mesh)
        pairs = [(param, param.to_local().detach().clone()) for param in model.parameters()]
        optimizer = torch.optim.Adam([master for _, master in pairs])
        backward(model)
        for param, master in pairs:
            master.grad = param.grad.to_local() * scale
        optimizer.step()
        for param, master in pairs:
            param.to_local().data.copy_(master)

    assert set(shardcheck.verify(train, DP, dtype="float32").compared) >= GRADIENTS
    finding = cause(shardcheck.verify, lambda mesh: train(mesh, mesh.size()), DP, dtype="float32")
    assert (finding.tensor, finding.factor) == ("grad(3.bias)", pytest.approx(2))


@pytest.mark.parametrize("averages", [True, False])
def test_a_flat_master_is_inconclusive_and_says_why(averages):
    words = r"(?s)lacks the gradients of 0\.weight, .*and\s+5\s+more:.*shape\s+\[176\]"
    with pytest.raises(shardcheck.Inconclusive, match=words):
        shardcheck.verify(partial(with_flat_master, averages), DP, dtype="float32")


def test_a_flat_master_is_checked_once_its_gradient_is_observed(cause):
    train = partial(with_flat_master, observes=True)
    assert "flat_gradient" in shardcheck.verify(train, DP).compared
    assert cause(shardcheck.verify, partial(train, averages=False), DP).tensor == "flat_gradient"


def test_a_wrong_update_fails_even_where_gradients_are_not_found(cause):
    train = partial(with_flat_master, averages=False, optimizer_class=torch.optim.SGD)
    assert cause(shardcheck.verify, train, DP).kind == "value"


def test_gradients_that_exist_only_inside_the_step_are_inconclusive():
    train = partial(with_masters_filled_in_the_step, averages=False, keeps_gradients=False)
    with pytest.raises(shardcheck.Inconclusive, match=r"the\s+copies\s+have\s+no\s+`\.grad`"):
        shardcheck.verify(train, DP)


def test_a_trained_tensor_outside_any_module_is_inconclusive_but_an_idle_one_is_not():
    def train(is_used=False):
        model, scale = nn.Linear(3, 3), nn.Parameter(torch.ones(()))
        optimizer = torch.optim.SGD([*model.parameters(), scale])
        (model(torch.ones(3)).sum() * (scale if is_used else 1)).backward()
        optimizer.step()

    assert "grad(weight)" in shardcheck.verify(train, DP).compared
    with pytest.raises(shardcheck.Inconclusive, match="lacks a gradient"):
        shardcheck.verify(partial(train, is_used=True), DP)


def test_params_that_first_run_in_the_steps_closure_are_not_taken_for_copies():
    def train():
        model = nn.parallel.DistributedDataParallel(nn.Linear(8, 8))
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(2):
            optimizer.step(lambda: model(torch.ones(8)).sum().backward())

    assert "grad(weight)" in shardcheck.verify(train, DP).compared


def test_tied_params_and_masters_in_two_optimizers_are_matched(cause):
    def train(averages=True):
        model = make_model()
        model[2].weight = model[0].weight
        pairs = [(param, param.detach().clone()) for param in model.parameters()]
        halves = (pairs[:4], pairs[4:])
        optimizers = [torch.optim.Adam([master for _, master in half]) for half in halves]
        backward(model)
        for param, master in pairs:
            reduce(param.grad, averages or param is not model[1].bias)
            master.grad = param.grad
        for optimizer in optimizers:
            optimizer.step()

    assert set(shardcheck.verify(train, DP).compared) >= GRADIENTS
    assert cause(shardcheck.verify, partial(train, averages=False), DP).tensor == "grad(1.bias)"


def test_recording_warns_of_gradients_that_it_cannot_find(tmp_path):
    model, flat = nn.Linear(2, 2), torch.zeros(6)
    flat.grad = torch.ones(6)
    words = "could not record the gradients of weight, bias"
    with pytest.warns(RuntimeWarning, match=words), shardcheck.recording(tmp_path):
        model(torch.ones(2)).sum().backward()
        torch.optim.SGD([flat]).step()
    report = shardcheck.compare(tmp_path, tmp_path)
    assert report.status == "inconclusive" and "lacks" in report.text
