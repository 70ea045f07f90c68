import json
import subprocess
import sys

import pytest

CHECKS = """
import dataclasses, functools, json
import paddle.distributed as dist
import paddle_ranks, shardcheck

def outcome(train, mesh):
    try:
        return sorted(shardcheck.verify(train, mesh, framework="paddle").compared)
    except shardcheck.CheckFailed as failure:
        return dataclasses.asdict(failure.report.findings[0])

def skips_a_call():
    if dist.get_rank() == 0:
        dist.barrier()

print(json.dumps([
    outcome(paddle_ranks.tensor_parallel, {"tp": 2}),
    outcome(paddle_ranks.data_parallel, {"dp": 2}),
    outcome(functools.partial(paddle_ranks.data_parallel, averages=False), {"dp": 2}),
    outcome(skips_a_call, 2),
]))
"""

# Paddle's store listens on every interface, so its ranks get a network with only a loopback one.
ON_LOOPBACK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "-"]


@pytest.fixture(scope="module")
def outcomes():
    command = [*ON_LOOPBACK, sys.executable, "-c", CHECKS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_right_programs_pass(outcomes):
    for compared in outcomes[:2]:
        assert {"1", "grad(0.weight)", "2.bias"} <= set(compared)


def test_gradients_that_are_not_averaged_are_named(outcomes):
    finding = outcomes[2]
    assert (finding["tensor"], finding["axis"]) == ("grad(2.bias)", "dp")
    assert finding["factor"] == pytest.approx(2)


def test_a_skipped_call_is_a_hang(outcomes):
    assert (outcomes[3]["kind"], outcomes[3]["ranks"]) == ("hang", [1])
