"""Buffers of asynchronous calls: each use that needs the wait, and each that does not."""

import copy
import inspect
import json

import pytest

import shardcheck

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn.parallel import DistributedDataParallel


def marked_lines(function, mark):
    lines, first = inspect.getsourcelines(function)
    return [first + index for index, line in enumerate(lines) if line.rstrip().endswith(mark)]


def races(function):
    """The findings on the function's calls, which must all be races."""
    with pytest.raises(shardcheck.CheckFailed) as failure:
        shardcheck.capture(function, 2)
    findings = failure.value.report.findings
    assert {finding.kind for finding in findings} == {"race"}
    return findings


def test_each_use_before_the_wait_is_named_with_its_call():
    def train():
        peer = 1 - dist.get_rank()
        a, b, c, d, e, f, g, h = (torch.ones(4) for _ in range(8))
        dist.all_reduce(a, async_op=True)  # call
        a[2:].sum()  # use
        dist.all_gather_into_tensor(torch.empty(8), b, async_op=True)  # call
        b.zero_()  # use
        dist.all_reduce(c, async_op=True)  # call
        c.tolist()  # use
        dist.all_reduce(d, async_op=True)  # call
        dist.all_reduce(d, group=dist.new_group([0, 1]))  # use
        functional.all_gather_tensor(e, 0, dist.group.WORLD)  # call
        torch._foreach_mul_([h, e], 2)  # use
        transfers = [dist.P2POp(dist.isend, f, peer), dist.P2POp(dist.irecv, g, peer)]
        dist.batch_isend_irecv(transfers)  # call
        torch.cat([h, g])  # use

    findings = races(train)
    assert [finding.line for finding in findings] == marked_lines(train, "# call")
    for finding, use in zip(findings, marked_lines(train, "# use"), strict=True):
        assert (finding.file, finding.ranks) == (__file__, [0, 1])
        assert f"{__file__}:{use}" in finding.message


def test_only_the_ranks_that_receive_a_broadcast_must_wait_to_read():
    def train():
        values = torch.ones(4)
        dist.broadcast(values, 0, async_op=True)
        values.sum()

    assert [finding.ranks for finding in races(train)] == [[1]]


def test_a_batch_must_not_receive_into_what_it_sends():
    def train():
        block, peer = torch.ones(4), 1 - dist.get_rank()
        transfers = [dist.P2POp(dist.isend, block, peer), dist.P2POp(dist.irecv, block, peer)]
        for work in dist.batch_isend_irecv(transfers):
            work.wait()

    assert len(races(train)) == 1


def test_a_wait_for_another_group_does_not_help():
    def train():
        first, second = torch.ones(4), torch.ones(4)
        other = dist.new_group([0, 1])
        dist.all_reduce(first, async_op=True)
        dist.all_reduce(second, group=other, async_op=True).wait()
        first.sum()

    assert len(races(train)) == 1


def test_uses_that_need_no_wait_pass():
    def train():
        rank = dist.get_rank()
        piece, flat, grid = torch.ones(4), torch.ones(8), torch.ones(3, 4)
        works = [dist.all_gather_into_tensor(torch.empty(8), piece, async_op=True)]
        piece.sum()
        own = flat.chunk(2)[rank]
        works += [dist.all_gather_into_tensor(flat, own, async_op=True)]
        own.sum()
        torch.zeros_like(flat.view(2, 4).t().detach())
        works += [dist.all_reduce(grid[1, 1:3], async_op=True)]
        grid[:, 0].zero_()
        grid[2].zero_()
        for work in works:
            work.wait()
        flat.zero_()

    shardcheck.capture(train, 2)


def test_whatever_ends_a_call_under_nccl_stands_for_its_wait():
    def train():
        values = [torch.ones(4) for _ in range(6)]

        def start(index):
            return dist.all_reduce(values[index], async_op=True)

        start(0)
        dist.all_reduce(torch.ones(1), async_op=True).wait()
        total = values[0].mean()
        start(1)
        dist.barrier()
        total += values[1].mean()
        work = start(2)
        while not work.is_completed():
            pass
        total += values[2].mean()
        total += start(3).get_future().then(lambda done: done.value()[0].mean()).wait()
        start(4)
        dist.all_reduce(values[4], dist.ReduceOp.MAX, async_op=True).wait()
        total += values[4].mean()
        start(5)
        torch.cuda.synchronize()
        total += values[5].mean()

    shardcheck.capture(train, 2)


def test_the_race_is_found_even_if_the_values_are_right(cause):
    def train():
        model = nn.Linear(4, 4, bias=False)
        model(torch.ones(4)).sum().backward()
        dist.all_reduce(model.weight.grad, dist.ReduceOp.MAX, async_op=True)
        torch.optim.SGD(model.parameters(), lr=0.1).step()

    assert cause(shardcheck.verify, train, 2).kind == "race"


def test_the_recorder_may_read_what_the_program_does_not():
    def train():
        model = nn.Linear(4, 4, bias=False)
        work = dist.broadcast(model.weight.data, 0, async_op=True)
        model.register_forward_pre_hook(lambda *_: work.wait() and None)
        model(torch.ones(4))

    shardcheck.verify(train, 2)


def take_steps(model, steps=3):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        model(torch.randn(4, 8)).sum().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)


def use_pytorchs_own_parallelism():
    layers = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    power = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=0.5)
    hooks = [(None, default_hooks.fp16_compress_hook), (power, powerSGD_hook.powerSGD_hook)]
    for state, hook in hooks:
        model = DistributedDataParallel(copy.deepcopy(layers), gradient_as_bucket_view=True)
        model.register_comm_hook(state, hook)
        take_steps(model)
    take_steps(DistributedDataParallel(copy.deepcopy(layers), find_unused_parameters=True))
    take_steps(fully_shard(nn.Sequential(*map(fully_shard, copy.deepcopy(layers)))))
    rank, shape = dist.get_rank(), torch.ones(2, 8, requires_grad=True)
    stage = PipelineStage(layers[rank], rank, 2, torch.device("cpu"), shape, shape)
    schedule = Schedule1F1B(stage, 4, loss_fn=nn.MSELoss())
    for _ in range(2):
        schedule.step(*[torch.randn(8, 8)][rank:], target=torch.randn(8, 8))


def test_pytorchs_own_parallelism_passes():
    shardcheck.capture(use_pytorchs_own_parallelism, 2)


def test_calls_that_are_awaited_before_any_use_add_nothing_to_the_record(tmp_path):
    def train():
        take_steps(DistributedDataParallel(nn.Linear(8, 8)))
        values = torch.ones(4)
        for _ in range(500):
            dist.all_reduce(values, async_op=True).wait()
            values /= 2

    shardcheck.capture(train, 2, out=tmp_path)
    lines = (tmp_path / "rank-0.jsonl").read_text().splitlines()[1:]
    events = {json.loads(line)["event"] for line in lines} - {"branch"}
    assert events == {"group", "step", "call", "wait", "end"}
