"""A script that raises, never ends, starts ranks or is too large gets an answer that helps."""

import itertools
import re
from pathlib import Path

import pytest

import shardcheck
from shardcheck._core.program import trace, verdict
from shardcheck._launch import resources

STEPS = """
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    time.sleep(0.5)
"""


def test_a_traceback_is_the_users_and_comes_with_the_output(run):
    code = """
        def load():
            try:
                dist.all_reduce("no tensor")
            except Exception as error:
                raise ValueError("needs NCCL") from error
        if rank == 1:
            print("10%\\r20%\\nloading", end="")
            load()
    """
    done = run(code, world=2)
    assert list(done.stops) == [1]
    message = done.stop.message
    files = {Path(file).name for file in re.findall('File "(.*)"', message)}
    assert "train.py" in files
    assert "runpy" not in message
    assert str(Path(shardcheck.__file__).parent) not in message
    assert message.endswith("ValueError: needs NCCL\nIts output ends with:\n  20%\n  loading")
    assert not done.stop.lost_peer


def test_the_rank_that_dies_is_blamed_and_not_the_one_that_loses_it(run):
    code = """
        loader = iter(torch.utils.data.DataLoader(range(9), num_workers=1))
        if rank == 1:
            print("last words", end="")
            os.abort()
    """
    done = run(code, world=2)
    with pytest.raises(shardcheck.RankError, match=r"(?s)rank 1 died.*Aborted.*words.*train\.py"):
        verdict(done.job.record, "train.py")


@pytest.mark.parametrize(
    ("code", "how", "words"),
    [
        ("import argparse; argparse.ArgumentParser().parse_args()", "raised", "arguments: --typo"),
        ("print('no data'); sys.exit(0)", "unsupported", r"(?s)exits at \S*train.py:2 .*no data"),
        ("sys.exit('bad size')", "raised", "(?s)line 2.*bad size"),
        ("input('Sure?')", "raised", "standard input is empty"),
        ("def (", "raised", r"(?s)^  File \S*train.py\", line 2.*SyntaxError"),
        ("torch.empty(1 << 50)", "unsupported", "(?s)smaller sizes or fewer ranks.*line 2"),
    ],
)
def test_an_early_end_is_explained(run, code, how, words):
    stop = run(code, arguments=["--typo"], last="").stop
    assert stop.how == how
    assert re.search(words, stop.message), stop.message


def test_the_standard_input_is_empty_for_programs_too(run):
    code = "assert sys.stdin.read() == subprocess.check_output('cat', text=True) == ''"
    run(code).require_success()


def test_ranks_that_never_end_say_where_they_are(run):
    code = """
        dist.barrier()
        if rank == 0:
            import ctypes; ctypes.PyDLL(None).sleep(300)  # It holds the GIL.
        while True: time.sleep(0.01)
    """
    message = run(code, world=3, timeout=6).stop.message
    assert re.search(r"no call and no step .*rank 0 at \S*py:4; ranks 1, 2 at \S*py:5", message)


def test_calls_with_no_step_do_not_go_on_for_ever(run):
    done = run("while True: dist.barrier(); time.sleep(0.01)", world=2, timeout=5)
    with pytest.raises(shardcheck.Inconclusive, match=r"calls but no step in 5 s .*train\.py:2"):
        verdict(done.job.record, "train.py")


def test_a_hang_is_searched_for_once_in_each_standstill(run, tmp_path):
    record, answers = tmp_path / "record", []

    def is_stuck():
        sizes = [file.stat().st_size for file in sorted(record.iterdir())]
        answers.append((sizes, trace(record).status))
        return answers[-1][1] == "fail"

    code = "dist.barrier(); time.sleep(2); dist.recv(torch.ones(1), 1 - rank)"
    assert not run(code, world=2, record=record, is_stuck=is_stuck).stops
    assert answers[-1][1] == "fail"
    assert len(answers) <= 6


def test_progress_counts_each_ranks_steps(run):
    seen = []
    run(STEPS, world=2, on_progress=seen.append).require_success()
    assert seen[0] == {0: 0, 1: 0}
    assert seen[-1] == {0: 3, 1: 3}
    assert len(seen) > 2
    assert all(before != after for before, after in itertools.pairwise(seen))


IN_CHILD = "import torch.distributed as d; d.init_process_group('gloo')"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("torch.multiprocessing.spawn(print, nprocs=2)", "mp.spawn"),
        ("os.system('cd . && A=1 torchrun --nproc-per-node 2 x.py')", "torchrun --nproc"),
        ("subprocess.run([sys.executable, '-m', 'torch.distributed.run', 'x'])", "distributed.run"),
        (f'subprocess.run([sys.executable, "-c", "{IN_CHILD}"])', "init_process_group"),
        (
            "p = torch.multiprocessing.get_context('fork').Process(target=dist.new_group); "
            "p.start(); p.join()",
            "init_process_group",
        ),
    ],
)
def test_ranks_of_its_own_are_refused_even_if_it_catches_errors(run, line, words):
    stop = run(f"try:\n    {line}\nexcept BaseException:\n    pass").stop
    assert stop.how == "unsupported"
    assert "train.py:3, the script starts ranks of its own" in stop.message
    assert words in stop.message


def test_a_harmless_program_runs(run):
    code = "assert subprocess.check_output(['echo', 'torchrun', 'x'], text=True) == 'torchrun x\\n'"
    run(code).require_success()


def test_what_a_script_listens_on_is_loopback(run):
    code = """
        import socket
        bound, unbound = socket.create_server(("", 0)), socket.socket()
        unbound.listen()
        TCPStore = torch._C._distributed_c10d.TCPStore
        store = TCPStore("localhost", 0, 1, True)
        TCPStore("localhost", store.port).set("key", "value")
        assert store.get("key") == b"value"
        mine = {os.path.realpath(path).rpartition("[")[2][:-1] for path in Path("/proc/self/fd").iterdir()}
        rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.open()]
        print(*(row[1].split(":")[0] for row in rows if row[3] == "0A" and row[9] in mine))
    """  # noqa: E501
    addresses = run(code).require_success().output().splitlines()[-1].split()
    assert len(addresses) >= 3
    assert set(addresses) == {"0100007F"}


def test_unseeded_ranks_differ_from_each_other_and_not_between_runs(run):
    code = """
        import random
        print(random.random(), random.Random().random(), np.random.rand(), end=" ")
        print(np.random.default_rng().random(), torch.rand(1).item())
    """
    first, second = (run(code, world=2).require_success() for _ in range(2))
    assert [first.output(0), first.output(1)] == [second.output(0), second.output(1)]
    assert len({*first.output(0).split(), *first.output(1).split()}) == 10


@pytest.mark.parametrize(
    ("gauge", "words"), [("available_memory", "The ranks hold"), ("free_disk", "is filling up")]
)
def test_a_run_stops_before_room_runs_out(run, monkeypatch, tmp_path, gauge, words):
    record = tmp_path / "record"

    def room(*_):
        """Each call of the script takes a sixteenth of it."""
        calls = sum(file.read_text().count('"barrier"') for file in record.iterdir())
        return (16 - calls) << 28

    monkeypatch.setattr(resources, gauge, room)
    stop = run("for _ in range(30): dist.barrier(); time.sleep(0.3)", record=record).stop
    assert stop.how == "unsupported"
    assert words in stop.message
    assert "smaller sizes or fewer ranks" in stop.message
    assert room() > 0


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8000 << 10),
        (
            {
                "proc/self/cgroup": "0::/user/job\n",
                "sys/fs/cgroup/user/job/memory.max": "max\n",
                "sys/fs/cgroup/user/memory.max": "1000\n",
                "sys/fs/cgroup/user/memory.current": "700\n",
                "sys/fs/cgroup/user/memory.stat": "anon 550\ninactive_file 100\nactive_file 50\n",
            },
            450,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/abc\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "900\n",
                "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 20\n",
            },
            120,
        ),
    ],
)
def test_available_memory_is_the_least_of_the_machine_and_its_cgroups(tmp_path, files, expected):
    for name, text in (files | {"proc/meminfo": "MemFree: 1 kB\nMemAvailable:  8000 kB\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.available_memory(tmp_path) == expected
