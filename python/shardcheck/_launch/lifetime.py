"""Ending a rank, and the processes that it has started, no later than its launcher."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import multiprocessing
import os
import signal
import time
from collections.abc import Iterable, Sequence
from multiprocessing.process import BaseProcess

_PR_SET_CHILD_SUBREAPER = 36
_DYING_SECONDS = 5


def end_with_launcher() -> None:
    """Give this rank a process group, which the kernel kills when the launcher is gone.

    The launcher holds a pipe open for as long as it lives, and the pipe's closing sends the signal.
    A watching thread would not do: it cannot run while the rank is stuck with the GIL held.
    """
    launcher = multiprocessing.parent_process()
    assert launcher
    os.setsid()  # With no terminal, a prompt for a password fails and does not wait.
    # A daemon that the rank starts stays its descendant, and so can be found.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    pipe = launcher.sentinel
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
    if not launcher.is_alive():
        os._exit(1)


def descendants(pids: Iterable[int]) -> list[int]:
    """Those processes, and all that they have started."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if fields := _status(int(name)):
            children.setdefault(int(fields[1]), []).append(int(name))
    found = list(pids)
    for pid in found:
        found += children.get(pid, [])
    return found


def kill_ranks(processes: Sequence[BaseProcess]) -> None:
    """Also what they have started in other process groups, and wait for all of it to be gone."""
    doomed = descendants(process.pid for process in processes if process.pid and process.is_alive())
    for process in processes:
        assert process.pid
        # The rank may not have made its group yet, or may have been the last one in it.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    for pid in doomed:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + _DYING_SECONDS
    while any(map(_is_running, doomed)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _status(pid: int) -> list[bytes]:
    """A process's state, its parent, and so on. It is empty if there is no such process."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def _is_running(pid: int) -> bool:
    return _status(pid)[:1] not in ([], [b"Z"])
