import importlib.util
import json
import subprocess
import sys

import pytest
from private_network import ON_LOOPBACK, require_private_network

# Paddle takes seconds to import, so only the ranks import it.
CHECK = """
import dataclasses, json, sys
import shardcheck

def train(mesh, name=sys.argv[1], options=json.loads(sys.argv[3])):
    import paddle.distributed as dist, paddle_ranks
    if name != "skips_a_call":
        getattr(paddle_ranks, name)(mesh, **options)
    elif dist.get_rank() == 0:
        dist.barrier()

try:
    print(json.dumps(shardcheck.verify(train, {sys.argv[2]: 2}, framework="paddle").compared))
except shardcheck.CheckFailed as failure:
    print(json.dumps(dataclasses.asdict(failure.report.findings[0])))
"""


@pytest.fixture(scope="module", autouse=True)
def _require_paddle_and_a_private_network():
    if not importlib.util.find_spec("paddle"):
        pytest.skip("Paddle is not installed")
    require_private_network()


def verify(name, axis, **options):
    """The tensors compared if the check passes, and else its first finding."""
    command = [*ON_LOOPBACK, sys.executable, "-c", CHECK, name, axis, json.dumps(options)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(("name", "axis"), [("tensor_parallel", "tp"), ("data_parallel", "dp")])
def test_a_right_program_passes(name, axis):
    assert {"1", "grad(0.weight)", "2.bias"} <= set(verify(name, axis))


def test_gradients_that_are_not_averaged_are_named():
    finding = verify("data_parallel", "dp", averages=False)
    assert (finding["tensor"], finding["axis"]) == ("grad(2.bias)", "dp")
    assert finding["factor"] == pytest.approx(2)


def test_a_skipped_call_is_a_hang():
    finding = verify("skips_a_call", "world")
    assert (finding["kind"], finding["ranks"]) == ("hang", [1])
