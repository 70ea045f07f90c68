"""A run sees its own changes to files, and nobody else ever does."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from script_runs import PRELUDE

from shardcheck._launch.confinement import landlock

needs_landlock = pytest.mark.skipif(
    landlock.version() < 1, reason="this kernel or container has no Landlock"
)


def snapshot(folder):
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
        if path.name != "train.py"
    }


@pytest.fixture(autouse=True)
def _users_files(project):
    """Every test here also checks that none of them changes."""
    (project / "ckpt/deep").mkdir(parents=True)
    (project / "ckpt/last.txt").write_text("old")
    (project / "ckpt/deep/leaf.txt").write_text("leaf")
    (project / "log.txt").write_text("before\n")
    (project / "latest").symlink_to("ckpt")
    (project / "absolute").symlink_to(project / "log.txt")
    (project / "helper.py").write_text("def fail():\n    raise KeyError('mine')\n")
    np.arange(4.0).tofile(project / "data.bin")
    before = snapshot(project)
    yield
    assert snapshot(project) == before


# Random changes and questions. What the kernel answers on a copy of the folder is expected.
RANDOM_OPERATIONS = """
import glob, os, random, shutil
from pathlib import Path
names = "ckpt ckpt/last.txt ckpt/deep ckpt/deep/leaf.txt log.txt latest latest/last.txt latest/deep"
names = (names + " a a/b a/last.txt a/deep ckpt/a latest/deep/../b data.bin").split()
def write(path, mode):
    with open(path, mode) as file:
        file.write("text")
def inside(path):
    start = os.getcwd()
    os.chdir(path)
    found = os.path.relpath(os.getcwd(), start), sorted(os.listdir()), sorted(os.listdir(".."))
    os.chdir(start)
    return found
operations = [
    *(lambda a, b, mode=mode: write(a, mode) for mode in ("w", "a", "x", "r+")),
    lambda a, b: Path(a).read_bytes(), lambda a, b: sorted(os.listdir(a)),
    lambda a, b: os.mkdir(a), lambda a, b: os.makedirs(a, exist_ok=True), lambda a, b: os.rmdir(a),
    lambda a, b: os.remove(a), os.rename, os.replace, shutil.copy2, lambda a, b: shutil.rmtree(a),
    lambda a, b: os.symlink("last.txt", a), lambda a, b: os.readlink(a), lambda a, b: inside(a),
    lambda a, b: os.truncate(a, 2), lambda a, b: Path(a).touch(), lambda a, b: os.path.islink(a),
    lambda a, b: os.path.isfile(a) and os.path.getsize(a),
    lambda a, b: os.path.relpath(os.path.realpath(a)),
    lambda a, b: sorted((top, sorted(d), sorted(f)) for top, d, f in os.walk(".")),
    lambda a, b: sorted(glob.glob("*/*")), lambda a, b: sorted(Path().glob("*/*.txt")),
]
for seed in range(SEEDS):
    os.chdir(str(seed))
    draw = random.Random(seed)
    for _ in range(40):
        number, a, b = draw.randrange(len(operations)), draw.choice(names), draw.choice(names)
        try:
            print(seed, number, a, b, operations[number](a, b))
        except OSError as error:
            has_one_path = error.filename2 is None  # Else both may be at fault, in any order.
            print(seed, number, a, b, "fails", has_one_path and type(error).__name__)
    os.chdir("..")
"""


def test_random_operations_give_what_they_give_on_a_real_folder(run, project, tmp_path):
    seeds = 60
    for side in ("seen", "real"):
        for seed in range(seeds):
            shutil.copytree(project, tmp_path / side / str(seed), symlinks=True)
    code = RANDOM_OPERATIONS.replace("SEEDS", str(seeds))
    expected = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "real")
    before = snapshot(tmp_path / "seen")
    done = run(f"os.chdir({str(tmp_path / 'seen')!r})\n{code}").require_success()
    assert done.output().splitlines() == expected.decode().splitlines()
    assert snapshot(tmp_path / "seen") == before


def test_ranks_share_a_view_and_the_next_run_starts_afresh(run, project):
    code = f"""
        print(Path("ckpt/last.txt").read_text(), sorted(os.listdir("ckpt")))
        dist.barrier()
        Path(f"{project}/ckpt/rank-{{rank}}").write_text("new")
        with open("absolute", "a") as log:
            log.write("line\\n")
        dist.barrier()
        if rank == 0:
            os.replace("latest/rank-1", "ckpt/last.txt")
            os.rename("ckpt/deep", "moved")
        dist.barrier()
        assert sorted(os.listdir("ckpt")) == ["last.txt", "rank-0", "rank-2"]
        assert Path("ckpt/last.txt").read_text() == "new"
        assert Path("moved/leaf.txt").read_text() == "leaf"
        assert Path("log.txt").read_text() == "before\\n" + 3 * "line\\n"
    """
    for _ in range(2):
        done = run(code, world=3).require_success()
        assert done.output(2) == "old ['deep', 'last.txt']\n"
        assert not done.job.run_folder.exists()


LIBRARIES = {
    "torch": """
        for name in ("ckpt/last.txt", "new.pt", "ckpt/é.pt"):
            torch.save(torch.ones(3), name)
            assert torch.load(name).sum() == torch.load(name, mmap=True).sum() == 3
        torch.from_file("data.bin", shared=True, size=4, dtype=torch.float64)[0] = 9
        assert np.fromfile("data.bin")[0] == 9
        torch.jit.save(torch.jit.script(torch.nn.Identity()), "model.pt")
        assert torch.jit.load("model.pt")(torch.ones(1)) == 1
    """,
    "safetensors": """
        from safetensors.torch import load_file, save_file
        for name in ("ckpt/last.txt", Path("new.safetensors")):
            save_file({"w": torch.ones(3)}, name)
            os.rename(name, "renamed")
            assert load_file("renamed")["w"].sum() == 3
    """,
    "numpy": """
        data = np.memmap("data.bin", np.float64)
        data[1] = 7
        data.flush()
        assert list(np.memmap("data.bin", np.float64, "r")) == [0, 7, 2, 3]
        np.savez("ckpt/arrays", a=data)
        assert np.load("ckpt/arrays.npz")["a"][1] == 7
    """,
    "tensorboard": """
        from torch.utils.tensorboard import SummaryWriter
        with SummaryWriter("ckpt/events") as writer:
            writer.add_scalar("my-loss", 1.0, 0)
        assert b"my-loss" in next(Path("ckpt/events").iterdir()).read_bytes()
    """,
    "tokenizers": """
        from tokenizers import Tokenizer, models
        Tokenizer(models.WordLevel({"a": 0}, "a")).save("ckpt/last.txt")
        assert Tokenizer.from_file("ckpt/last.txt").get_vocab() == {"a": 0}
    """,
    "pyarrow": """
        import pyarrow
        Path("log.txt").write_text("arrow")
        assert pyarrow.memory_map("log.txt").read() == b"arrow"
    """,
    "sqlite3": """
        import sqlite3
        sqlite3.connect("runs.db").executescript("create table t (a); insert into t values (5)")
        assert sqlite3.connect("runs.db").execute("select a from t").fetchall() == [(5,)]
    """,
    "tarfile": """
        import logging, shutil, tempfile
        shutil.unpack_archive(shutil.make_archive("all", "gztar", "ckpt"), "unpacked")
        assert Path("unpacked/deep/leaf.txt").read_text() == "leaf"
        assert logging.FileHandler("log.txt").stream.name == os.path.abspath("log.txt")
        for folder in (None, "ckpt"):
            with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
                file.write("x = 1")
            os.replace(file.name, "written.py")
        import written
        assert written.x == 1
    """,
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_reads_back_what_it_writes(run, library):
    pytest.importorskip(library)
    run(LIBRARIES[library]).require_success()


def test_a_distributed_checkpoint_is_written_by_all_and_read_by_all(run):
    code = """
        import shutil, torch.distributed.checkpoint as dcp
        dcp.save({f"w{rank}": torch.full([2], rank + 1.0)}, checkpoint_id="ckpt")
        state = {"w0": torch.zeros(2), "w1": torch.zeros(2)}
        dcp.load(state, checkpoint_id="ckpt")
        assert [value.sum() for value in state.values()] == [2, 4]
        dist.barrier()
        if rank == 0:
            shutil.rmtree("ckpt")
        dist.barrier()
        assert not os.path.exists("latest")
    """
    run(code, world=2).require_success()


def test_loader_workers_and_other_pythons_are_in_the_view(run, tmp_path):
    (tmp_path / "samples.py").write_text(
        textwrap.dedent("""
        class Samples:
            def __len__(self):
                return 2

            def __getitem__(self, index):
                with open("log.txt", "a") as log:
                    log.write("x")
                return int(open("ckpt/last.txt").read())
        """)
    )
    code = f"""
        sys.path.append({str(tmp_path)!r})
        from samples import Samples
        Path("ckpt/last.txt").write_text("5")
        del sys.modules["__main__"].__file__  # This script has no guard against being imported.
        for start in (None, "spawn"):
            loader = torch.utils.data.DataLoader(
                Samples(), num_workers=1, multiprocessing_context=start
            )
            assert [int(batch) for batch in loader] == [5, 5]
        os.mkdir("new")
        subprocess.run([sys.executable, "-c", "open('../log.txt', 'a').write('y')"], cwd="new")
        assert Path("log.txt").read_text() == "before\\nxxxxy"
    """
    run(code).require_success()


def test_large_data_is_not_copied_to_be_read_or_moved(run, tmp_path):
    large = tmp_path / "large.bin"
    with large.open("wb") as file:
        file.truncate(1 << 30)
    code = f"""
        os.rename({str(large)!r}, "tokens.bin")
        assert np.memmap("tokens.bin", np.uint16, "r")[5] == 0
        assert open("tokens.bin", "r+b").read(1) == bytes(1)
        tokens = np.memmap("tokens.bin", np.uint16)
        assert tokens[5] == 0
        copies = Path(os.environ["TMPDIR"]).parent
        print(subprocess.check_output(["du", "-sb", copies], text=True).split()[0])
        tokens[5] = 1
    """
    done = run(code)
    assert int(done.output().split()[0]) < 1 << 20
    assert done.stop.how == "unsupported"
    assert "can be read and replaced, but not changed" in done.stop.message


def test_a_traceback_has_the_users_own_paths(run, project):
    message = run("Path('new.txt').touch()\nimport helper\nhelper.fail()").stop.message
    assert f'File "{project}/helper.py", line 2, in fail' in message
    assert "No such file or directory: 'gone/x'" in run("open('gone/x', 'w')").stop.message


def test_a_record_in_the_current_folder_does_not_expose_it(run, project):
    run("Path('log.txt').write_text('lost')", record=project).require_success()
    assert '"barrier"' in Path("rank-0.jsonl").read_text()
    os.remove("rank-0.jsonl")


@needs_landlock
@pytest.mark.parametrize(
    "line",
    [
        "os.system('rm -r ckpt')",
        "subprocess.run('echo lost > log.txt', shell=True, capture_output=True)",
        "subprocess.check_call(['mkdir', 'out'])",
    ],
)
def test_a_program_that_writes_is_stopped_at_its_line(run, line):
    stop = run(line).stop
    assert stop.how == "unsupported"
    assert "train.py:2, the script runs" in stop.message


@needs_landlock
def test_an_unknown_library_cannot_write(run):
    code = """
        import ctypes
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.unlink(b"log.txt"):
            raise RuntimeError(os.strerror(ctypes.get_errno()))
    """
    stop = run(code).stop
    assert stop.how == "unsupported"
    assert "none of them has changed" in stop.message


def test_without_landlock_only_programs_that_read_are_run(run):
    code = """
        from shardcheck._launch.confinement import children
        children.refuse_unknown_programs(sys.exit)
        os.system("git rev-parse HEAD 2>/dev/null | head -1")
        subprocess.run([sys.executable, "-c", "print('ran')"])
        os.system("cat log.txt > copy.txt")
    """
    done = run(code)
    assert done.output().startswith("ran\n")
    assert "runs `> copy.txt`, and this system has no Landlock" in done.stop.message


def test_the_capture_command_isolates_files_and_leaves_none(tmp_path_factory):
    pytest.importorskip("torch")
    lines = [
        "torch.save(torch.ones(1), 'log.txt')",
        "Path('ckpt/new').touch()",
        "dist.barrier()",
    ]
    Path("train.py").write_text(PRELUDE + "\n".join(lines))
    temporary = tmp_path_factory.mktemp("t")
    command = [sys.executable, "-m", "shardcheck", "capture", "--world", "2", "train.py"]
    subprocess.run(command, env=os.environ | {"TMPDIR": str(temporary)}, check=True)
    assert [name for name in os.listdir(temporary) if not name.startswith("torchinductor")] == []
