"""Nothing that training computes may go unchecked: it is compared, or the check says it is not."""

import dataclasses
from functools import partial

import pytest

import shardcheck

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from megatron import gathered, own_rows
from torch import nn
from torch.autograd import grad

DP = {"dp": 2}


def loss_of(model):
    return model(own_rows(torch.randn(8, 4))).square().mean()


def reduce(gradients, averages=True):
    for gradient in gradients:
        dist.all_reduce(gradient)
        gradient /= dist.get_world_size() if averages else 1


def grads(model):
    return [param.grad for param in model.parameters()]


@pytest.mark.parametrize("optimizer_class", [torch.optim.Adam, torch.optim.LBFGS])
def test_gradients_of_a_closure_are_compared_in_their_own_step(cause, optimizer_class):
    def train(averages=True):
        model = nn.Linear(4, 3)
        optimizer = optimizer_class(model.parameters(), lr=0.1)
        optimizer.param_groups[0]["max_iter"] = 2

        def closure():
            optimizer.zero_grad()
            loss = loss_of(model)
            loss.backward()
            reduce([loss.detach()])
            reduce(grads(model), averages)
            return loss

        optimizer.step(closure=closure)
        optimizer.zero_grad()

    assert "grad(weight)" in shardcheck.verify(train, DP).compared
    finding = cause(shardcheck.verify, partial(train, averages=False), DP)
    assert (finding.tensor, finding.step, finding.factor) == ("grad(bias)", 0, pytest.approx(2))


def test_an_optimizer_may_reduce_the_gradients_after_its_closure(cause):
    def train(averages=True):
        model = nn.Linear(4, 3)

        class Reducing(torch.optim.Adam):
            def step(self, closure):
                closure()
                reduce(grads(model), averages)
                super().step()

        Reducing(model.parameters()).step(lambda: loss_of(model).backward())

    assert "grad(weight)" in shardcheck.verify(train, DP).compared
    assert cause(shardcheck.verify, partial(train, averages=False), DP).tensor == "grad(bias)"


def test_a_step_that_ignores_its_closure_and_clears_the_gradients_is_inconclusive():
    def train():
        model = nn.Linear(4, 3)

        class Clearing(torch.optim.Optimizer):
            def step(self, closure):
                self.zero_grad()

        loss_of(model).backward()
        Clearing(model.parameters(), {}).step(lambda: None)

    with pytest.raises(shardcheck.Inconclusive, match=r"never\s+calls\s+its\s+closure"):
        shardcheck.verify(train, DP)


def by_hand(how, averages=True, updates=True, observes=False):
    """The update takes only signs, so it hides the scale of a gradient."""
    model = nn.Linear(4, 3)
    for _ in range(2):
        if how == "returned":
            # These are taken before they are reduced, so the fault is put into the loss.
            scale = 1 if averages else dist.get_world_size()
            gradients = grad(loss_of(model) * scale, [*model.parameters()])
        else:
            loss_of(model).backward()
            gradients = [one.clone() for one in grads(model)] if how == "copied" else grads(model)
        reduce(gradients, averages)
        for param, gradient in zip(model.parameters(), gradients, strict=True):
            if observes:
                shardcheck.observe(f"gradient of {param.dim()} dims", gradient)
            if updates:
                param.data -= 0.01 * gradient.sign()
        model.zero_grad(set_to_none=how != "zeroed")


@pytest.mark.parametrize("how", ["dropped", "zeroed", "returned"])
def test_gradients_that_no_optimizer_sees_are_compared(how):
    shardcheck.verify(partial(by_hand, how), DP)
    with pytest.raises(shardcheck.Inconclusive, match=r"(?s)no placement.*grad\(weight\)"):
        shardcheck.verify(partial(by_hand, how, averages=False), DP)


def test_a_loop_that_reduces_copies_of_its_gradients_passes():
    assert "weight" in shardcheck.verify(partial(by_hand, "copied"), DP).compared


@pytest.mark.parametrize("how", ["dropped", "zeroed", "returned"])
def test_gradients_that_are_never_used_are_inconclusive_until_observed(how):
    with pytest.raises(shardcheck.Inconclusive, match=r"no\s+optimizer\s+steps"):
        shardcheck.verify(partial(by_hand, how, updates=False), DP)
    shardcheck.verify(partial(by_hand, how, updates=False, observes=True), DP)


@pytest.mark.parametrize("how", ["by hand", "with no model", "with no optimizer"])
def test_a_param_outside_any_model_is_inconclusive_until_observed(how):
    def train(observes=False):
        model, scale = nn.Linear(3, 3), nn.Parameter(torch.ones(()))
        stepped = [scale] if how == "with no model" else model.parameters()
        loss = (torch.ones(3) if how == "with no model" else model(torch.ones(3))).sum() * scale
        loss.backward()
        shardcheck.observe("loss", loss)
        if observes:
            shardcheck.observe("scale's gradient", scale.grad)
        if how != "with no optimizer":
            torch.optim.SGD(stepped).step()
            scale.data -= scale.grad
        scale.grad = None

    with pytest.raises(shardcheck.Inconclusive, match=r"no\s+param\s+of\s+a\s+module"):
        shardcheck.verify(train, DP)
    assert "scale's gradient" in shardcheck.verify(partial(train, observes=True), DP).compared


@dataclasses.dataclass
class Result:
    loss: torch.Tensor
    extras: dict


class Gathering(nn.Linear):
    """Its loss is right even if it gathers the logits in the wrong order."""

    def forward(self, rows, shift):
        logits = super().forward(rows)
        whole = gathered(logits.detach()).roll(shift, 0)
        return Result(logits.square().mean(), {"logits": whole})


def test_every_output_of_the_model_is_compared(cause):
    def train(is_right=True):
        model = Gathering(4, 3)
        shift = 0 if is_right else 4 * (dist.get_world_size() - 1)
        model(own_rows(torch.randn(8, 4)), shift).loss.backward()
        reduce(grads(model))

    wrong = partial(train, is_right=False)
    shardcheck.verify(train, DP)
    with pytest.raises(shardcheck.Inconclusive, match=r"(?s)no placement.*output\(\)\[1\]"):
        shardcheck.verify(wrong, DP)
    finding = cause(shardcheck.verify, wrong, DP, place={"output()[1]": {"dp": "replicate"}})
    assert (finding.tensor, finding.file) == ("output()[1]", __file__)
    shardcheck.verify(wrong, DP, skip=["output()"])


def test_an_output_that_lacks_its_sum_passes_only_if_it_is_said_to_be_partial(cause):
    class Partial(nn.Linear):
        def forward(self, rows):
            return super().forward(rows) / dist.get_world_size()

    def train():
        model = Partial(4, 3)
        (model(torch.randn(8, 4)).sum() * dist.get_world_size()).backward()

    with pytest.raises(shardcheck.Inconclusive, match=r"(?s)no placement.*output\(\)"):
        shardcheck.verify(train, {"tp": 2})
    shardcheck.verify(train, {"tp": 2}, place={"output()": {"tp": "partial(sum)"}})
    finding = cause(shardcheck.verify, train, {"tp": 2}, place={"output()": {"tp": "replicate"}})
    assert (finding.tensor, finding.factor) == ("output()", pytest.approx(0.5))


def test_the_models_output_is_placed_as_that_of_its_last_module():
    def train():
        model = nn.Sequential(nn.Linear(4, 3))
        model(torch.randn(8, 4)[dist.get_rank() :: dist.get_world_size()]).mean().backward()
        reduce(grads(model))

    assert "0" in shardcheck.verify(train, DP, place={"0": {"dp": "strided(0, 4)"}}).compared


def test_a_stages_output_is_not_held_against_the_whole_models():
    def train():
        layers = [nn.Linear(4, 3), nn.Linear(3, 2)]
        hidden = torch.randn(5, 4)
        if dist.get_world_size() == 1:
            nn.Sequential(*layers)(hidden)
        elif dist.get_rank() == 0:
            dist.send(nn.Sequential(layers[0])(hidden).detach(), 1)
        else:
            dist.recv(hidden := torch.empty(5, 3), 0)
            nn.Sequential(layers[1])(hidden)

    rename = lambda name: name.replace("0", str(dist.get_rank()), 1)  # noqa: E731
    assert {"0", "1"} <= set(shardcheck.verify(train, {"pp": 2}, rename=rename).compared)


def test_a_model_may_be_called_under_vmap():
    def train():
        model = nn.Linear(4, 3)
        loss_of(model).backward()
        reduce(grads(model))
        torch.func.vmap(model)(torch.ones(2, 4))

    assert "grad(weight)" in shardcheck.verify(train, DP).compared


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.register_buffer("mean", torch.zeros(4))
        self.register_buffer("mask", torch.full([2], -torch.inf))
        self.register_buffer("table", torch.ones(2, dtype=torch.bfloat16))
        self.register_buffer("ragged", torch.nested.nested_tensor([[1.0], [2.0, 3.0]]))
        self.register_buffer("cache", torch.tensor(dist.get_rank()), persistent=False)


def with_buffers(error=0.0):
    model = Counting()
    rows = own_rows(torch.randn(8, 4))
    model(rows)
    reduce([mean := rows.mean(0)])
    model.mean = mean + error * dist.get_rank()


def test_buffers_are_compared_and_their_types_widen_no_bound(cause):
    assert {"mean", "table"} <= set(shardcheck.verify(with_buffers, DP).compared)
    wrong = partial(with_buffers, error=1e-9)
    with pytest.raises(shardcheck.Inconclusive, match=r"(?s)no placement.*mean"):
        shardcheck.verify(wrong, DP)
    assert cause(shardcheck.verify, wrong, DP, place={"mean": {"dp": "replicate"}}).tensor == "mean"
