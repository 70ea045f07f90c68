import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import shardcheck

pytest.importorskip("torch")

import pipeline
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional

GPU_SCRIPT = Path(pipeline.__file__).with_name("gpu_script.py")

SPEC = """
mesh: [dp: 2]
dtype: float32
inputs:
  x: normal([6, 8])
params:
  w: normal([8, 4])
model:
  - loss: sum(x @ w)
place: {x: {dp: shard(0)}}
train: {}
"""


def calls_of(folder, rank):
    events = map(json.loads, (folder / f"rank-{rank}.jsonl").read_text().splitlines())
    return [event for event in events if event.get("event") == "call"]


def every_call():
    group = dist.new_group([1, 3], backend="nccl")
    if dist.get_rank() in (0, 2):
        return
    x, rank = torch.ones(6), dist.get_rank()
    pair = [torch.empty(6), torch.empty(6)]
    dist.all_reduce(x.long(), dist.ReduceOp.MAX, group)
    dist.broadcast(x, 3, group)
    dist.reduce(x, 1, dist.ReduceOp.AVG, group)
    dist.all_gather(pair, x, group)
    dist.reduce_scatter(x, pair, group=group)
    dist.gather(x, pair if rank == 3 else None, 3, group)
    dist.scatter(x, pair if rank == 1 else None, 1, group)
    dist.all_to_all_single(
        torch.empty(2 if rank == 1 else 10), x, [1 if rank == 1 else 5] * 2, [1, 5], group
    )
    functional.all_reduce(x.bfloat16(), "min", group).wait()
    (dist.send if rank == 1 else dist.recv)(x, 4 - rank, group)
    dist.barrier(group)


def test_each_call_is_recorded_with_its_terms(tmp_path):
    shardcheck.capture(every_call, 4, out=tmp_path)
    keys = ("op", "count", "dtype", "reduce", "root", "peer")
    calls = calls_of(tmp_path, 3)
    assert [tuple(call[key] for key in keys if key in call) for call in calls[:-1]] == [
        ("all_reduce", 6, "int64", "max"),
        ("broadcast", 6, "float32", 3),
        ("reduce", 6, "float32", "avg", 1),
        ("all_gather", 12, "float32"),
        ("reduce_scatter", 12, "float32", "sum"),
        ("gather", 12, "float32", 3),
        ("scatter", 12, "float32", 1),
        ("all_to_all", 6, "float32"),
        ("all_reduce", 6, "bfloat16", "min"),
        ("recv", 6, "float32", 1),
    ]
    assert (calls[7]["send_counts"], calls[7]["recv_counts"]) == ([1, 5], [5, 5])
    assert calls[-1]["op"] == "barrier"
    assert {call["file"] for call in calls} == {__file__}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x, odd: dist.broadcast(x, int(odd)), "in root"),
        (
            lambda x, odd: dist.all_reduce(x, dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM),
            "in op",
        ),
        (
            lambda x, odd: dist.all_to_all_single(x, x, [2, 2, 2], [1, 3, 2] if odd else [2] * 3),
            "sends 1",
        ),
    ],
)
def test_terms_that_no_dump_shows_are_matched(cause, call, words):
    finding = cause(shardcheck.capture, lambda: call(torch.ones(6), dist.get_rank() == 1), 3)
    assert finding.kind == "mismatch"
    assert words in finding.message
    assert finding.file == __file__


def test_a_few_ranks_of_a_large_job_are_named_and_still_matched(cause):
    def train(mesh, skipper=None):
        dist.all_reduce(torch.ones(3), group=mesh.get_group("tp"))
        if mesh.get_rank() != skipper:
            dist.all_reduce(torch.ones(3), group=mesh.get_group("dp"))

    mesh = {"dp": 128, "tp": 8}
    assert "ranks 1, 1017 of 1024" in shardcheck.capture(train, mesh, ranks=[1, 1017]).text
    finding = cause(shardcheck.capture, partial(train, skipper=1017), mesh, ranks=[1, 1017])
    assert (finding.ranks, finding.axis) == ([1017], "dp")
    with pytest.raises(shardcheck.Inconclusive, match="no call is seen on two ranks"):
        shardcheck.capture(train, mesh, ranks=[5])


def by_hand(width=4):
    model = nn.Linear(8, width, bias=False)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        model(torch.randn(3, 8)).sum().backward()
        dist.all_reduce(model.weight.grad)
        optimizer.step()


def test_calls_are_held_against_a_spec_or_an_earlier_capture(cause, tmp_path):
    spec, earlier = tmp_path / "plan.yaml", tmp_path / "earlier"
    spec.write_text(SPEC)
    shardcheck.capture(by_hand, 2, against=spec, out=earlier)
    shardcheck.capture(by_hand, 2, against=earlier, ranks=[1])
    for standard in (spec, earlier):
        finding = cause(shardcheck.capture, partial(by_hand, 5), 2, against=standard)
        assert (finding.kind, finding.ranks) == ("sequence", [0, 1])
    finding = cause(shardcheck.capture, lambda: None, 2, against=spec)
    assert "never makes the plan's all_reduce of 32 float32" in finding.message


def test_gathered_objects_of_unequal_sizes_are_no_mismatch():
    def train():
        dist.all_gather_object([None, None], "x" * 100 * dist.get_rank())

    assert "agree in 2 calls" in shardcheck.capture(train, 2).text


def test_code_that_needs_another_ranks_objects_is_inconclusive():
    with pytest.raises(shardcheck.Inconclusive, match="`input_args` and `output_args`"):
        shardcheck.capture(partial(pipeline.train, knows_shapes=False), pipeline.MESH)
    with pytest.raises(shardcheck.Inconclusive, match="broadcast_object_list"):
        shardcheck.capture(lambda: dist.broadcast_object_list([None]), 2)


def test_an_exception_is_shown_with_its_rank():
    with pytest.raises(shardcheck.RankError, match=r"(?s)rank 1 failed.*ZeroDivisionError"):
        shardcheck.capture(lambda: 1 / (1 - dist.get_rank()), 2)


def command(*arguments):
    words = [sys.executable, "-m", "shardcheck", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=100, check=False)


def test_the_command_captures_three_steps_of_a_script_for_gpus(tmp_path):
    done = command("capture", "--world=16", "--ranks=0,9-10", "--out", tmp_path, GPU_SCRIPT)
    assert done.returncode == 0, done.stderr
    # The bucket of 36 parameters is reduced in each step; the third step ends with its update.
    reduced = [call["count"] for call in calls_of(tmp_path, 9) if call["op"] == "all_reduce"]
    assert reduced == [36, 1, 36, 1, 36]
    assert command("trace", tmp_path).returncode == 0


def test_the_command_exits_3_where_capture_cannot_tell(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import torch.distributed as d\nd.init_process_group()\n"
        "d.recv_object_list([None], 1 - d.get_rank())"
    )
    assert command("capture", "--world=2", script).returncode == 3
    assert command("capture", "--world=2", "--ranks=2", script).returncode == 2
