"""Which of the user's lines a rank is at, even while it is stuck in C++."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import re
import signal
import time
from collections.abc import Mapping, Sequence

from shardcheck._core.system import IS_LINUX
from shardcheck._launch.job import Job
from shardcheck._record.sites import is_users_file, user_frames
from shardcheck._record.stop import is_launching

# Scripts take SIGUSR1 and SIGUSR2 for their schedulers.
_SIGNAL = signal.SIGRTMAX - 1 if IS_LINUX else signal.SIGURG
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)
_ANSWER_SECONDS = 2


def answer_when_asked(job: Job, rank: int) -> None:
    file = os.open(job.stack_path(rank), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    faulthandler.register(_SIGNAL, file, all_threads=True)


def ask_for_lines(job: Job, pids: Mapping[int, int]) -> dict[int, str]:
    """The `file:line` of the ranks that are in the user's code. Each can be asked once."""
    paths = {rank: job.stack_path(rank) for rank in pids if job.stack_path(rank).exists()}
    for rank in paths:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pids[rank], _SIGNAL)
    deadline = time.monotonic() + _ANSWER_SECONDS
    dumps: dict[int, bytes] = {}
    while time.monotonic() < deadline:
        time.sleep(0.05)
        before, dumps = dumps, {rank: path.read_bytes() for rank, path in paths.items()}
        if dumps == before and all(dumps.values()):
            break
    # The main thread comes last.
    stacks = {rank: dump.decode("unicode_escape").split("\n\n")[-1] for rank, dump in dumps.items()}
    lines = {rank: _users_line(_FRAME.findall(stack)) for rank, stack in stacks.items()}
    return {rank: line for rank, line in lines.items() if line}


def own_line() -> str | None:
    return next((f"{file}:{line}" for file, line in user_frames()), None)


def describe(lines: Mapping[int, str]) -> str:
    """Such as "ranks 0, 2 at train.py:7; rank 1 at train.py:9"."""
    ranks_at: dict[str, list[str]] = {}
    for rank, line in sorted(lines.items()):
        ranks_at.setdefault(line, []).append(str(rank))
    return "; ".join(
        f"{'ranks' if len(ranks) > 1 else 'rank'} {', '.join(ranks)} at {line}"
        for line, ranks in ranks_at.items()
    )


def _users_line(stack: Sequence[tuple[str, str]]) -> str | None:
    """The innermost one. If the script is installed as a package, any library's stands in."""
    lines = [(file, line) for file, line in stack if is_users_file(file)]
    lines += [(file, line) for file, line in stack[::-1] if "-packages/" in file]
    return next((f"{file}:{line}" for file, line in lines if not is_launching(file)), None)
