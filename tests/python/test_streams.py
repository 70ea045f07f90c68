"""Races between streams. Each program runs with and without the line that makes it right."""

import gc
import io
import json
import sys
import tracemalloc
from functools import partial

import pytest

import shardcheck

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from test_races import marked_lines, races
from torch import nn
from torch.distributed.fsdp import CPUOffloadPolicy, FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

ones = partial(torch.ones, device="cuda")


def a_side_stream_reads_too_soon(fix):
    side = torch.cuda.Stream()
    values = ones(4)  # other
    if fix == "wait_stream":
        side.wait_stream(torch.cuda.current_stream())
    elif fix == "item":
        ones(1).item()
    elif fix == "cpu":
        ones(1).cpu()
    elif fix == "mask":
        values[values > 0]
    elif fix == "barrier":
        dist.barrier()
    elif fix == "synchronize":
        torch.accelerator.synchronize()
    with torch.cuda.stream(side):
        values.sum()  # blamed


def an_event_is_recorded_too_early(fix):
    side, done = torch.cuda.Stream(), torch.cuda.Event()
    with side:
        done.record()
        values = ones(4)  # other
        if fix:
            done.record()
    if fix == "query":
        while not done.query():
            pass
    else:
        done.wait()
    values.sum()  # blamed


def gradients_are_reduced_on_a_side_stream(fix):
    model, side = nn.Linear(4, 4, bias=False).cuda(), torch.cuda.Stream()
    optimizer = torch.optim.SGD(model.parameters())

    def reduce(param):
        side.wait_stream(torch.cuda.current_stream())
        with side:
            dist.all_reduce(param.grad)  # other

    model.weight.register_post_accumulate_grad_hook(reduce)
    for _ in range(2):
        model(ones(2, 4)).sum().backward()
        if fix:
            torch.cuda.current_stream().wait_stream(side)
        optimizer.step()  # blamed
        optimizer.zero_grad()


def the_optimizer_steps_on_a_side_stream(fix):
    model, side = DistributedDataParallel(nn.Linear(4, 4).cuda()), torch.cuda.Stream()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        loss = model(ones(2, 4)).sum()  # blamed
        torch.cuda.current_stream().wait_stream(side)
        optimizer.zero_grad()
        loss.backward()
        side.wait_stream(torch.cuda.current_stream())
        with side:
            optimizer.step()  # other
        if fix:
            torch.cuda.current_stream().wait_stream(side)


def the_wait_is_on_another_stream(fix):
    side, values = torch.cuda.Stream(), ones(4)
    work = dist.all_reduce(values, async_op=True)  # blamed
    with side:
        work.wait()
    if fix:
        work.wait()
    values.sum()  # other


def a_freed_batch_is_overwritten(fix):
    model, side = DistributedDataParallel(nn.Linear(4, 4).cuda()), torch.cuda.Stream()
    for _ in range(4):
        if fix == "wait_stream":
            side.wait_stream(torch.cuda.current_stream())
        with side:
            batch = torch.ones(2, 4).pin_memory().cuda(non_blocking=True)  # blamed
        torch.cuda.current_stream().wait_stream(side)
        if fix == "record_stream":
            batch.record_stream(torch.cuda.current_stream())
        model(batch).sum().backward()  # other
        del batch


def a_bucket_is_freed_during_its_call(fix):
    side, bucket = torch.cuda.Stream(), ones(4)
    side.wait_stream(torch.cuda.current_stream())
    with side:
        dist.all_reduce(bucket, async_op=fix == "async_op")  # other
    if fix == "record_stream":
        bucket.record_stream(side)
    del bucket
    ones(4)  # blamed


def a_storage_is_emptied_in_use(fix):
    side, weight = torch.cuda.Stream(), ones(4)
    side.wait_stream(torch.cuda.current_stream())
    with side:
        weight.sum()  # other
    if fix:
        weight.record_stream(side)
    weight.untyped_storage().resize_(0)
    torch.zeros(4, device="cuda")  # blamed


def new_memory_is_filled_on_another_stream(fix):
    side = torch.cuda.Stream()
    ones(4).sum()
    buffer = torch.empty(4, device="cuda")  # other
    if fix:
        side.wait_stream(torch.cuda.current_stream())
    with side:
        buffer.zero_()  # blamed


def a_copy_to_the_host_is_read_too_soon(fix):
    loss = ones(1).to("cpu", non_blocking=fix != "blocking")  # other
    if fix == "synchronize":
        torch.cuda.current_stream().synchronize()
    loss.item()  # blamed


def an_array_of_a_copy_is_read_too_soon(fix):
    counts = ones(2).to("cpu", non_blocking=True).numpy()  # other
    if fix:
        torch.cuda.current_stream().synchronize()
    counts.sum()  # blamed


def a_checkpoint_is_saved_too_soon(fix):
    with torch.inference_mode():
        state = {"weight": ones(4).to("cpu", non_blocking=True)}  # other
    if fix:
        torch.cuda.synchronize()
    torch.save(state, io.BytesIO())  # blamed


def a_pinned_buffer_is_filled_too_soon(fix):
    staging, copied = torch.empty(4, pin_memory=fix != "pageable"), torch.cuda.Event()
    for step in range(2):
        if fix == "event":
            copied.synchronize()
        staging.fill_(step)  # blamed
        staging.cuda(non_blocking=True)  # other
        copied.record()


# The first four make no stream, and so must come first to run without one.
PROGRAMS = [
    (a_copy_to_the_host_is_read_too_soon, "pinned memory", ["blocking", "synchronize"]),
    (an_array_of_a_copy_is_read_too_soon, "pinned memory", [True]),
    (a_checkpoint_is_saved_too_soon, "pinned memory", [True]),
    (a_pinned_buffer_is_filled_too_soon, "pinned memory", ["event", "pageable"]),
    (
        a_side_stream_reads_too_soon,
        "two streams",
        ["wait_stream", "item", "cpu", "mask", "barrier", "synchronize"],
    ),
    (an_event_is_recorded_too_early, "two streams", ["wait", "query"]),
    (gradients_are_reduced_on_a_side_stream, "two streams", [True]),
    (the_optimizer_steps_on_a_side_stream, "two streams", [True]),
    (the_wait_is_on_another_stream, "before the call's wait", [True]),
    (a_freed_batch_is_overwritten, "is freed", ["wait_stream", "record_stream"]),
    (a_bucket_is_freed_during_its_call, "is freed", ["record_stream", "async_op"]),
    (a_storage_is_emptied_in_use, "is freed", [True]),
    (new_memory_is_filled_on_another_stream, "new memory", [True]),
]


def run_all(*, fixed):
    for program, _, fixes in PROGRAMS:
        for fix in fixes if fixed else [None]:
            program(fix)
            dist.barrier()
            torch.cuda.synchronize()


@pytest.fixture(scope="module")
def findings():
    return races(partial(run_all, fixed=False))


@pytest.mark.parametrize(("program", "words"), [row[:2] for row in PROGRAMS])
def test_the_race_is_named_by_both_lines(findings, program, words):
    finding = next(one for one in findings if [one.line] == marked_lines(program, "# blamed"))
    assert finding.file == __file__
    assert words in finding.message.splitlines()[0]
    assert f"{__file__}:{marked_lines(program, '# other')[0]})" in finding.message


def test_real_ranks_have_the_same_races(findings):
    with pytest.raises(shardcheck.CheckFailed) as failure:
        shardcheck.verify(partial(run_all, fixed=False), 2)
    assert [one.line for one in failure.value.report.findings] == [one.line for one in findings]


def test_each_fix_ends_its_race():
    shardcheck.capture(partial(run_all, fixed=True), 2)


def branches():
    side, seen = torch.cuda.Stream(), []
    first, left, right = (nn.Linear(4, 4).cuda() for _ in range(3))
    optimizer = torch.optim.SGD(nn.ModuleList([first, left, right]).parameters())
    for step in range(4):
        hidden = first(ones(2, 4))
        side.wait_stream(torch.cuda.current_stream())
        with side:
            aside = checkpoint(right, hidden, use_reentrant=step % 2 == 1)
        aside.register_hook(lambda _: seen.append(torch.cuda.current_stream()))
        straight = left(hidden)
        torch.cuda.current_stream().wait_stream(side)
        (straight * aside).sum().backward()
        assert seen.pop() == side
        assert torch.cuda.current_stream() == torch.cuda.default_stream()
        optimizer.step()
        optimizer.zero_grad()
    dist.barrier()


def test_backward_runs_on_the_streams_of_forward_and_orders_them():
    shardcheck.capture(branches, 2)


def shard_in_every_way():
    def layers():
        return nn.Sequential(*(nn.Linear(8, 8) for _ in range(3))).cuda()

    wrap = partial(FullyShardedDataParallel, auto_wrap_policy=ModuleWrapPolicy([nn.Linear]))
    models = [wrap(layers()), wrap(layers(), use_orig_params=True, forward_prefetch=True)]
    for options in ({}, {"offload_policy": CPUOffloadPolicy()}):
        shard = partial(fully_shard, **options)
        models.append(shard(nn.Sequential(*map(shard, layers()))))
    for model in models:
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            for _ in range(2):
                model(ones(2, 8)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()


def test_the_streams_of_fsdp_pass():
    shardcheck.capture(shard_in_every_way, 2)


def test_ddp_may_be_made_on_a_side_stream():
    def train():
        side, model = torch.cuda.Stream(), nn.Linear(4, 4, device="cuda")
        with side:
            model = DistributedDataParallel(model)
        for _ in range(3):
            model(ones(2, 4)).sum().backward()

    shardcheck.capture(train, 2)


def test_fsdp_without_its_events_races():
    def train():
        torch.cuda.Stream.wait_event = lambda *_: None
        model = fully_shard(nn.Linear(8, 8).cuda())
        model(ones(2, 8)).sum().backward()  # blamed

    assert [races(train)[0].line] == marked_lines(train, "# blamed")


def test_one_stream_adds_nothing_to_the_record(tmp_path):
    def train():
        model = DistributedDataParallel(nn.Linear(4, 4).cuda())
        for _ in range(300):
            batch = torch.ones(2, 4).pin_memory()
            model(batch.cuda(non_blocking=True)).sum().backward()

    shardcheck.capture(train, 2, out=tmp_path)
    lines = (tmp_path / "rank-0.jsonl").read_text().splitlines()[1:]
    events = {json.loads(line)["event"] for line in lines} - {"branch"}
    assert events <= {"group", "step", "call", "wait", "end"}


def test_the_recorder_does_not_grow_with_steps():
    def train():
        def bytes_held_after(steps):
            for _ in range(steps):
                side = torch.cuda.Stream()
                side.wait_stream(torch.cuda.current_stream())
                with side:
                    values = total + torch.ones(4).pin_memory().cuda(non_blocking=True)
                torch.cuda.current_stream().wait_stream(side)
                total.add_(values)
            # Python keeps freed tuples, and up to 4,096 names that C++ has looked up.
            gc.collect()
            sys._clear_type_cache()
            ours = tracemalloc.Filter(inclusive=True, filename_pattern="*/shardcheck/*")
            return sum(one.size for one in tracemalloc.take_snapshot().filter_traces([ours]).traces)

        total = ones(4)
        tracemalloc.start()
        assert -bytes_held_after(100) + bytes_held_after(400) < 400 * 20
        dist.barrier()

    shardcheck.capture(train, 2)
