"""Ending a rank, and the processes that it has started, no later than its launcher."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from multiprocessing.connection import wait
from typing import Protocol

from shardcheck._core.system import IS_LINUX

_PR_SET_CHILD_SUBREAPER = 36
_DYING_SECONDS = 5
# It goes to the background, so that a script which waits for its own children does not wait for it.
_KILL_GROUP_AT_END_OF_INPUT = "exec 3<&0; { read -r _ <&3; kill -s KILL 0; } &"

_rank_pid: int | None = None


class Process(Protocol):
    """What a launcher needs of `multiprocessing.Process`."""

    @property
    def pid(self) -> int | None: ...

    @property
    def exitcode(self) -> int | None: ...

    def is_alive(self) -> bool: ...

    def join(self) -> None: ...


def end_with_launcher() -> None:
    launcher = multiprocessing.parent_process()
    assert launcher
    end_with_pipe(launcher.sentinel)


def end_with_pipe(pipe: int) -> None:
    """Give this rank a process group, which is killed when the process that started it is gone.

    That holds the pipe open for as long as it lives, and the pipe's closing sends the signal.
    A watching thread would not do: it cannot run while the rank is stuck with the GIL held.
    """
    global _rank_pid
    _rank_pid = os.getpid()
    os.setsid()  # With no terminal, a prompt for a password fails and does not wait.
    if IS_LINUX:
        # A daemon that the rank starts stays its descendant, and so can be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
    else:
        quiet = subprocess.DEVNULL
        shell = ["/bin/sh", "-c", _KILL_GROUP_AT_END_OF_INPUT]
        subprocess.run(shell, stdin=pipe, stdout=quiet, stderr=quiet, check=True)
    if wait([pipe], timeout=0):
        os._exit(1)


def is_rank() -> bool:
    """False in a process that a rank has started."""
    return os.getpid() == _rank_pid


def descendants(pids: Iterable[int]) -> list[int]:
    """Those processes, and all that they have started."""
    children: dict[int, list[int]] = {}
    for pid, parent in _parents().items():
        children.setdefault(parent, []).append(pid)
    found = list(pids)
    for pid in found:
        found += children.get(pid, [])
    return found


def kill_ranks(processes: Sequence[Process]) -> None:
    """Also what they have started in other process groups, and wait for all of it to be gone."""
    doomed = descendants(process.pid for process in processes if process.pid and process.is_alive())
    for process in processes:
        assert process.pid
        # The rank may not have made its group yet, or may have been the last one in it. For a
        # group that has only zombies, macOS says that the signal is not permitted.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    for pid in doomed:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + _DYING_SECONDS
    while any(map(_is_running, doomed)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _parents() -> dict[int, int]:
    if IS_LINUX:
        pids = map(int, filter(str.isdigit, os.listdir("/proc")))
        return {pid: int(fields[1]) for pid in pids if (fields := _status(pid))}
    import psutil

    return {one.pid: one.info["ppid"] for one in psutil.process_iter(["ppid"])}


def _status(pid: int) -> list[bytes]:
    """A process's state, its parent, and so on. It is empty if there is no such process."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def _is_running(pid: int) -> bool:
    if IS_LINUX:
        return _status(pid)[:1] not in ([], [b"Z"])
    import psutil

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
