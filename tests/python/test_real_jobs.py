"""Jobs that are launched by hand, with what torchrun would put in their environment."""

import multiprocessing
import os
import runpy
import sys

import pytest

import shardcheck
from shardcheck._api.frameworks import TORCH

pytest.importorskip("torch")

PREAMBLE = """
import os, sys, time
import torch, torch.distributed as dist
import shardcheck
out, rank, world = sys.argv[1], int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", f"file://{out}.store", rank=rank, world_size=world)
"""


def run_script(script, out, environment):
    os.environ.update(environment)
    sys.argv = [str(script), str(out)]
    runpy.run_path(str(script), run_name="__main__")


def launch(code, out, world):
    """The ranks are forked from the server that the checks use, which has imported torch."""
    script = out.with_suffix(".py")
    script.write_text(PREAMBLE + code)
    shared = {"WORLD_SIZE": str(world), "GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "6"}
    out.mkdir()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(list(TORCH.preloaded))
    ranks = [
        context.Process(target=run_script, args=(script, out, shared | {"RANK": str(rank)}))
        for rank in range(world)
    ]
    for rank in ranks:
        rank.start()
    try:
        for rank in ranks:
            rank.join(100)
        assert [rank.exitcode for rank in ranks] == [0] * world
    finally:
        for rank in ranks:
            rank.kill()
    return out


def test_the_recorder_works_alone_and_stops_after_its_steps(tmp_path):
    code = """
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2).double())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with shardcheck.recording(out, steps=2):
    for step in range(4):
        rows = torch.randn(4, 3).double().chunk(world)[rank]
        # From the third step on, the ranks sum where they should average.
        (model(rows).square().mean() * (world if step > 1 else 1)).backward()
        optimizer.step()
        optimizer.zero_grad()
dist.barrier()
os._exit(0)
"""
    one, two = launch(code, tmp_path / "one", 1), launch(code, tmp_path / "two", 2)
    assert "grad(weight)" in shardcheck.compare(one, two).require_pass().compared
    assert shardcheck.trace(two).status == "pass"
    (two / "rank-1.safetensors").unlink()
    with pytest.raises(shardcheck.Inconclusive, match="cut short"):
        shardcheck.compare(one, two).require_pass()


def test_trace_reads_the_dumps_of_a_real_hang(tmp_path):
    code = """
pair = dist.new_group([1, 2])
for step in range(5):
    if rank > 0:
        dist.all_reduce(torch.ones(4), group=pair)
    dist.all_reduce(torch.ones(8))
# Rank 2 stops. Rank 1 waits for it, and rank 0 for both.
if rank < 2:
    work = dist.all_reduce(torch.ones(4), group=pair if rank else None, async_op=True)
with open(f"{out}/dump_{rank}", "wb") as file:
    file.write(torch._C._distributed_c10d._dump_fr_trace())
while len(os.listdir(out)) < world:
    time.sleep(0.05)
os._exit(0)
"""
    report = shardcheck.trace(launch(code, tmp_path / "hung", 3))
    assert (report.findings[0].kind, report.findings[0].ranks) == ("hang", [2])
    assert "has wrapped" in report.text
    assert report.findings[0].file.endswith("hung.py")
