"""Ending a rank, and the processes that it has started, no later than its launcher."""

from __future__ import annotations

import contextlib
import fcntl
import multiprocessing
import os
import signal
from multiprocessing.process import BaseProcess


def end_with_launcher() -> None:
    """Give this rank a process group, which the kernel kills when the launcher is gone.

    The launcher holds a pipe open for as long as it lives, and the pipe's closing sends the signal.
    A watching thread would not do: it cannot run while the rank is stuck with the GIL held.
    """
    launcher = multiprocessing.parent_process()
    assert launcher
    os.setpgid(0, 0)
    pipe = launcher.sentinel
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
    if not launcher.is_alive():
        os._exit(1)


def kill_rank(process: BaseProcess) -> None:
    assert process.pid
    process.kill()
    # The rank may not have made its group yet, or may have been the last one in it.
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
