"""scripts/gpu-compare.py, with plain PyTorch over gloo in the place of a real GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

SCRIPTS = Path(__file__).parents[2] / "scripts"

# Only the virtual GPU says that CUDA is there.
PLANTED = """
import torch, torch.distributed as dist, shardcheck
is_virtual = torch.cuda.is_available()
dist.all_reduce(torch.ones({count}))
shardcheck.observe("y", torch.tensor(1.0) + {shift})
"""


def compare(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, SCRIPTS / "gpu-compare.py", *map(str, arguments)]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, env=hidden, capture_output=True, text=True, check=False)


def test_the_shipped_scripts_agree_and_a_planted_call_value_or_error_does_not(tmp_path):
    planted = {
        "call": PLANTED.format(count="3 + is_virtual", shift=0),
        "value": PLANTED.format(count=3, shift="is_virtual / 1000"),
        "error": PLANTED.format(count=3, shift="1 / is_virtual"),
    }
    for name, code in planted.items():
        (tmp_path / f"{name}.py").write_text(code)
    shipped = sorted((SCRIPTS / "gpu-scripts").glob("*.py"))
    done = compare("--device=cpu", *shipped, *(tmp_path / f"{name}.py" for name in planted))
    assert done.returncode == 1, done.stderr
    assert done.stdout.count("PASS") == len(shipped) > 0, done.stdout + done.stderr
    for words in ("FAIL  call/", "FAIL  value/", "FAIL  error.py ends early on the real ranks"):
        assert words in done.stdout


def test_with_no_gpu_it_says_so():
    done = compare("--ranks=1")
    assert (done.returncode, done.stdout.split()[0]) == (3, "SKIP")
