import json
import subprocess
import sys
import time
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


def test_code_that_needs_another_ranks_objects_gets_real_ranks_if_they_are_few():
    report = shardcheck.capture(partial(pipeline.train, knows_shapes=False), pipeline.MESH)
    assert "real values" in report.text and "`input_args`" in report.text
    with pytest.raises(shardcheck.Inconclusive, match="broadcast_object_list"):
        shardcheck.capture(lambda: dist.broadcast_object_list([None]), 9, ranks=[0, 1])


def sizes_from_a_list():
    own = torch.full((dist.get_world_size(),), dist.get_rank() + 1)
    dist.all_to_all_single(others := torch.empty_like(own), own)
    sizes = others.tolist()
    dist.all_to_all_single(torch.empty(sum(sizes)), torch.ones(own.sum()), sizes, own.tolist())


def size_from_a_tensor():
    longest = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(longest, dist.ReduceOp.MAX)
    padded = torch.zeros(longest + 1)
    dist.all_reduce(padded)


def branch_on_a_mean():
    loss = torch.tensor(float(dist.get_rank()), device="cuda")
    dist.all_reduce(loss)
    if loss.item() / dist.get_world_size() > 0.25:
        dist.barrier()


def branch_on_a_gradient():
    gradient = torch.full((32,), float(dist.get_rank()))
    dist.all_reduce(gradient)
    if gradient.norm() > 1:
        dist.barrier()


def size_from_a_mask():
    is_kept = torch.arange(4) <= dist.get_rank()
    dist.broadcast(is_kept, 0)
    kept = torch.ones(4)[is_kept]
    dist.all_reduce(kept)


@pytest.mark.parametrize(
    "train",
    [
        sizes_from_a_list,
        size_from_a_tensor,
        branch_on_a_mean,
        branch_on_a_gradient,
        size_from_a_mask,
    ],
)
def test_right_code_that_acts_on_other_ranks_values_never_fails(train):
    line = f"test_capture.py:{train.__code__.co_firstlineno + 3}:"
    assert line in "".join(shardcheck.capture(train, 2).text.split())
    with pytest.raises(shardcheck.Inconclusive, match=line):
        shardcheck.capture(train, 64, ranks=[0, 1])


def test_real_ranks_find_the_hang_that_made_up_values_would_hide(cause):
    def train():
        total = torch.tensor(dist.get_rank())
        dist.all_reduce(total)
        if total == 1 and dist.get_rank() == 0:
            dist.barrier()

    assert cause(shardcheck.capture, train, 2).kind == "hang"


def test_a_printed_loss_and_a_test_of_the_models_own_leave_the_verdict_alone(cause):
    def train(is_right):
        model = nn.parallel.DistributedDataParallel(nn.Linear(8, 8), find_unused_parameters=True)
        for _ in range(3):
            loss = model(torch.ones(2, 8)).sum()
            if not is_right or loss.isfinite():
                loss.backward()
            dist.all_reduce(mean := loss.detach().clone())
            print(f"{mean.item() / 64:.2f}")
        if not is_right and dist.get_rank() == 0:
            dist.barrier()

    assert "fake process group" in shardcheck.capture(partial(train, True), 64, ranks=[0, 1]).text
    assert cause(shardcheck.capture, partial(train, False), 64, ranks=[0, 1]).kind == "hang"


def test_a_rank_may_read_what_another_wrote_before_a_barrier(tmp_path):
    def train():
        if dist.get_rank() == 0:
            time.sleep(2)
            (tmp_path / "data").write_text("ready")
        dist.barrier()
        (tmp_path / "data").read_text()

    shardcheck.capture(train, 2)


def test_an_exception_is_shown_with_its_rank():
    with pytest.raises(shardcheck.RankError, match=r"(?s)rank 1 failed.*ZeroDivisionError"):
        shardcheck.capture(lambda: 1 / (1 - dist.get_rank()), 2)


def command(*arguments, cwd=None):
    words = [sys.executable, "-m", "shardcheck", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=100, check=False, cwd=cwd)


def test_the_command_captures_three_steps_of_a_script_for_gpus(tmp_path):
    done = command("capture", "--world=16", "--ranks=0,9-10", "--out", tmp_path, GPU_SCRIPT)
    assert done.returncode == 0, done.stderr
    # The bucket of 36 parameters is reduced in each step; the third step ends with its update.
    reduced = [call["count"] for call in calls_of(tmp_path, 9) if call["op"] == "all_reduce"]
    assert reduced == [36, 1, 36, 1, 36]
    assert "cut the script short after 3 optimizer steps" in done.stdout
    assert command("trace", tmp_path).returncode == 0


def test_the_command_exits_3_where_capture_cannot_tell(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import torch.distributed as d\nd.init_process_group()\n"
        "d.recv_object_list([None], 1 - d.get_rank())"
    )
    assert command("capture", "--world=10", "--ranks=0-1", script).returncode == 3
    assert command("capture", "--world=2", "--ranks=2", script).returncode == 2


def test_the_command_runs_a_module_to_its_end(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "sizes.py").write_text("ROWS = 3")
    (tmp_path / "package" / "train.py").write_text(
        "import sys, torch\nfrom .sizes import ROWS\n"
        "if __name__ == '__main__' and torch.cuda.is_available():\n"
        "    torch.distributed.init_process_group('nccl')\n"
        "    torch.distributed.all_reduce(torch.ones(ROWS, int(sys.argv[2]), device='cuda'))"
    )
    done = command(
        "capture", "--world=2", "--out=out", "-m", "package.train", "-m", 5, cwd=tmp_path
    )
    assert done.returncode == 0 and "short" not in done.stdout, done.stderr
    assert [call["count"] for call in calls_of(tmp_path / "out", 1)] == [15]
