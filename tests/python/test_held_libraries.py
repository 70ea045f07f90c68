"""A script's libraries are imported once for each rank, and every run finds them as new."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from test_lifetime import comes_true, is_running

import shardcheck
from shardcheck._launch.script import Script
from shardcheck._launch.script_head import Head

pytest.importorskip("torch")

LIBRARY = """
import os, random, sys, torch
from pathlib import Path
from torch import get_default_dtype

print(f"loaded in process {os.getpid()}")
RANK, SEES_GPU = int(os.environ["RANK"]), torch.cuda.is_available()
uses = []
Path("cache").mkdir(exist_ok=True)
random.seed(5)
torch.manual_seed(5)
"""

# It has no seed of its own and broadcasts nothing, so its replicas agree by the library's seed.
SCRIPT = """
import os, random, sys, time
import torch, torch.distributed as dist
import library

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
{first}
assert (library.RANK, library.SEES_GPU, library.uses) == (rank, True, [])
assert random.random() == random.Random(5).random()
assert library.get_default_dtype is torch.get_default_dtype
library.uses.append(1)
open(f"cache/{{rank}}", "x").close()

model = torch.nn.Linear(3, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.randn(8, 3)[rank::world]).square().mean().backward()
for param in model.parameters():
    dist.all_reduce(param.grad)
    param.grad /= 1 if "sums" in sys.argv else world
optimizer.step()
"""


@pytest.fixture
def write(project, tmp_path, monkeypatch):
    """Installs the library with more lines, and writes the script with a first one."""
    packages = tmp_path / "site-packages"
    packages.mkdir()
    monkeypatch.syspath_prepend(packages)

    def write(library="", first=""):
        (packages / "library.py").write_text(LIBRARY + library)
        Path("train.py").write_text(SCRIPT.format(first=first))

    return write


def loads_in(out):
    """For each run of each rank, the process that imported the library."""
    outputs = [file.read_text() for file in Path(out).glob("*/output-*.txt")]
    return [re.fullmatch(r"loaded in process (\d+)\n", output)[1] for output in outputs]


def test_a_sweep_imports_once_for_each_rank_and_once_for_the_reference(write):
    write()
    shardcheck.verify_script("train.py", 2, vary={"--flag": [1, 2, 3]}, out="out")
    loads = loads_in("out")
    assert len(loads) >= 3 * 4
    assert len(set(loads)) == 2 + 1
    assert not any(is_running(int(pid)) for pid in loads)
    assert sorted(os.listdir()) == ["out", "train.py"]


def test_each_combination_gets_its_own_verdict(write):
    write()
    with pytest.raises(shardcheck.CheckFailed) as raised:
        shardcheck.verify_script("train.py", [2, 4], vary={"--reduces": ["sums", "averages"]})
    verdicts = re.findall(r"^(PASS|FAIL) .*world=(\d).*--reduces=(\w+)", str(raised.value), re.M)
    assert sorted(verdicts) == [
        ("FAIL", "2", "sums"),
        ("FAIL", "4", "sums"),
        ("PASS", "2", "averages"),
        ("PASS", "4", "averages"),
    ]


def test_an_import_inside_a_library_sees_what_each_combination_has_set(write, tmp_path):
    write(
        library="def late(): import backend; return backend",
        first="os.environ['MODE'] = sys.argv[-1]; sys.argv = [library.late().MODE]",
    )
    (tmp_path / "site-packages/backend.py").write_text("import os; MODE = os.environ['MODE']")
    with pytest.raises(shardcheck.CheckFailed) as raised:
        shardcheck.verify_script("train.py", 2, vary={"--reduces": ["averages", "sums"]})
    verdicts = re.findall(r"^(PASS|FAIL) .*--reduces=(\w+)", str(raised.value), re.M)
    assert sorted(verdicts) == [("FAIL", "sums"), ("PASS", "averages")]


@pytest.mark.parametrize(
    "line",
    [
        "IS_VERBOSE = '-v' in sys.argv",
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "import subprocess; helper = subprocess.Popen(['sleep', '60'])",
        "TABLE = torch.ones(3)",
        "import torch.distributed.fsdp as fsdp; HALF = fsdp.MixedPrecision(torch.bfloat16)",
        "import plugin",
    ],
)
def test_a_library_that_a_fork_would_not_carry_is_imported_in_every_run(write, line):
    write(library=line)
    Path("plugin.py").touch()
    shardcheck.verify_script("train.py", 2, out="out")
    loads = loads_in("out")
    assert len(set(loads)) == len(loads) >= 5


@pytest.mark.parametrize(
    ("library", "first", "error", "words"),
    [
        ("raise KeyError('no such thing')", "", shardcheck.RankError, "train.py.*line 4"),
        ("os.system('torchrun a.py')", "", shardcheck.Inconclusive, "train.py:4.*starts ranks"),
        ("", "rank or os._exit(7)", shardcheck.RankError, "with status 7"),
        ("", "os.system('torchrun a.py')", shardcheck.Inconclusive, "train.py:8.*starts ranks"),
        ("", "rank or dist.barrier()", shardcheck.CheckFailed, "train.py:8"),
    ],
)
def test_a_bad_end_is_told_as_in_any_run(write, library, first, error, words):
    write(library, first)
    with pytest.raises(error) as raised:
        shardcheck.verify_script("train.py", 2)
    assert re.search(words, " ".join(str(raised.value).split()))


def test_ranks_and_their_servers_end_when_the_launcher_is_killed(write, tmp_path):
    write(first="print('waits in', os.getpid(), flush=True); time.sleep(300)")
    launcher = subprocess.Popen(
        [sys.executable, "-m", "shardcheck", "verify", "--world=1", "train.py"],
        env=os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)},
    )

    def pids():
        outputs = [file.read_text() for file in tmp_path.glob("shardcheck-*/*/output-0")]
        return set(map(int, re.findall(r"(\d+)\n", "".join(outputs))))

    try:
        assert comes_true(lambda: len(pids()) == 2, 120)
    finally:
        launcher.kill()
        launcher.wait()
    assert comes_true(lambda: not any(map(is_running, pids())), 10)


@pytest.mark.parametrize(
    ("code", "statements"),
    [
        (
            "'Words.'; import re, library as l; N = 3; from library import a, b as c",
            ["import re", "import library", "from library import a, b"],
        ),
        ("import re; re.purge(); import library", ["import re"]),
        ("import re; re.x = 1; import library", ["import re"]),
        ("import missing, library", []),
        ("import library; )", []),
        (
            "os.environ['A'] = '1'; import library",
            ["import os; os.environ['A'] = '1'", "import library"],
        ),
        ("os.environ['A'] = sys.argv[1]; import library", []),
        ("from own import model; import library", ["import json", "import csv", "import library"]),
        ("import own.acts, library", ["import json", "import re"]),
    ],
)
def test_the_head_ends_where_the_users_code_could_change_an_import(write, code, statements):
    write()
    Path("library").mkdir()  # A folder of logs does not hide a library.
    Path("own").mkdir()
    Path("own/__init__.py").write_text("import json")
    Path("own/acts.py").write_text("import re; print(); import csv")
    Path("own/layers.py").write_text("import csv; from . import model")
    Path("own/model.py").write_text(
        textwrap.dedent("""
            from .layers import *
            class Model: pass
        """)
    )
    Path("train.py").write_text(code)
    assert Head(Script("train.py")).statements == statements


def test_the_head_of_a_module_begins_with_its_package(write):
    write()
    Path("own").mkdir()
    Path("own/__init__.py").write_text("import json")
    Path("own/__main__.py").write_text("import library")
    head = Head(Script("own", is_module=True))
    assert head.statements == ["import json", "import library"]
    assert head.packages == {"json", "library"}
