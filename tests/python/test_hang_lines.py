"""A hang or a mismatch points at the line to change, which each program marks with `# here`."""

import inspect
import re
import sys

import pytest

import shardcheck

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from torch import nn

needs_branches = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")


def mean_over_ranks(count=1):
    dist.all_reduce(torch.ones(count))


def steps(count):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(count):
        model(torch.ones(2)).sum().backward()
        yield step
        optimizer.step()


def evaluates_on_one_rank():
    for _ in steps(2):
        if dist.get_rank() == 0:
            mean_over_ranks()  # here
        dist.barrier()


def drops_a_batch_on_one_rank():
    for step in steps(5):
        if dist.get_rank() == 0:
            note = f"step {step}"
            print(note)
        if step == 2 and dist.get_rank() == 1:
            print("dropped")
            continue  # here
        mean_over_ranks()
    dist.barrier()


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        dist.all_reduce(grad)
        return grad


def cuts_a_call_out_of_backward():
    for step in steps(3):
        x = Exchange.apply(torch.ones(2, requires_grad=True))
        if step < 2 or dist.get_rank() == 0:  # noqa: SIM108
            y = x * 2
        else:
            y = torch.zeros(2, requires_grad=True)  # here
        y.sum().backward()
        dist.barrier()


def has_more_batches_on_one_rank():
    for step in steps(3 + dist.get_rank()):
        if step == 1 and dist.get_rank() == 0:
            print("saved")
        dist.all_reduce(torch.ones(1))  # here


def orders_metrics_by_rank():
    metrics = [
        lambda: mean_over_ranks(1),  # here
        lambda: mean_over_ranks(2),
    ]
    for metric in metrics[:: -1 if dist.get_rank() else 1]:
        metric()


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(evaluates_on_one_rank, marks=needs_branches),
        pytest.param(drops_a_batch_on_one_rank, marks=needs_branches),
        pytest.param(cuts_a_call_out_of_backward, marks=needs_branches),
        has_more_batches_on_one_rank,
        orders_metrics_by_rank,
    ],
)
def test_the_finding_is_at_the_line_to_change(cause, program):
    lines, first = inspect.getsourcelines(program)
    (marked,) = (first + index for index, line in enumerate(lines) if "# here" in line)
    finding = cause(shardcheck.capture, program, 2)
    assert (finding.file, finding.line) == (__file__, marked)
    assert len({marked, *map(int, re.findall(r"\.py:(\d+)", finding.message))}) <= 3
