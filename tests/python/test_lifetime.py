"""No rank, and no process that a rank has started, outlives the check."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import shardcheck

pytest.importorskip("torch")


def start_child(file, stays):
    child = subprocess.Popen(["sleep", "300"])
    Path(f"{file}.new").write_text(f"{os.getpid()} {child.pid}")
    os.rename(f"{file}.new", file)
    if stays:
        ctypes.PyDLL(None).sleep(300)  # It holds the GIL, so no thread of the rank can run.


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def comes_true(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def survivors(file):
    pids = [int(word) for word in file.read_text().split()]
    comes_true(lambda: not any(map(is_running, pids)), 10)
    left = list(filter(is_running, pids))
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    return left


def test_a_rank_and_its_child_end_when_the_launcher_is_killed(tmp_path):
    file = tmp_path / "pids"
    launcher = subprocess.Popen(
        [sys.executable, __file__, file], env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    try:
        assert comes_true(lambda: file.exists() or launcher.poll() is not None, 120)
    finally:
        launcher.kill()
        launcher.wait()
    assert survivors(file) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_check_leaves_no_process_and_no_folder(tmp_path, number):
    file = tmp_path / "pids"
    launcher = subprocess.Popen(
        [sys.executable, __file__, file],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # As on a terminal.
    )
    try:
        assert comes_true(lambda: file.exists() or launcher.poll() is not None, 120)
        launcher.send_signal(number)
        launcher.wait(60)
    finally:
        launcher.kill()
    assert survivors(file) == []
    assert [*tmp_path.glob("shardcheck-*"), *tmp_path.glob("pymp-*")] == []


def test_a_daemon_ends_with_the_run(run):
    code = "subprocess.run('sleep 300 & echo $!', shell=True, start_new_session=True)"
    assert not is_running(int(run(code).require_success().output()))


def test_a_ranks_child_ends_with_the_check(tmp_path):
    file = tmp_path / "pids"
    with pytest.raises(shardcheck.Inconclusive):
        shardcheck.verify(lambda: None, 1, reference=lambda: start_child(file, stays=False))
    assert survivors(file) == []


if __name__ == "__main__":
    shardcheck.capture(lambda: start_child(sys.argv[1], stays=True), 1)
