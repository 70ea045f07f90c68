"""A process for each rank, watched until all are done, one fails, or nothing moves."""

from __future__ import annotations

import contextlib
import inspect
import multiprocessing
import os
import pickle
import socket
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from shardcheck._mesh import Mesh
from shardcheck._recording import Framework, ranks_module
from shardcheck._report import Inconclusive

# These take seconds to import. The server imports them once, and forks every rank.
_PRELOADED = [
    "torch._dynamo",
    "torch.distributed.fsdp",
    "torch.distributed.tensor.parallel",
    "shardcheck._torch.ranks",
]
_OUTPUT_TAIL = 2000


@dataclass
class Job:
    """What every rank is told. `task` stays pickled until the user's modules may be imported."""

    framework: Framework
    mesh: Mesh
    folder: Path
    scratch: Path
    task: bytes
    timeout: float
    backend: str
    dtype: str | None = None
    seed: int = 0
    partial: bool = False
    port: int = 0
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))

    def load(self) -> Any:
        return pickle.loads(self.task)


@dataclass
class Outcome:
    """How a rank has ended."""

    failure: str = ""
    is_inconclusive: bool = False
    lost_a_peer: bool = False  # Its failure only follows from another rank's doing.
    used_patterns: set[str] = field(default_factory=set)
    precision: str = "float64"


def call_with_mesh(function: Callable[..., object], make_mesh: Callable[[], object]) -> None:
    """The mesh is for a first parameter that has no default, or has `mesh` in its name."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first and (first.default is first.empty or "mesh" in first.name):
        function(make_mesh())
    else:
        function()


def loopback_interface() -> str:
    return next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def _output_path(job: Job, rank: int) -> Path:
    return job.scratch / f"output-{rank}"


def _rank_main(job: Job, rank: int, parent: Connection) -> None:
    with _output_path(job, rank).open("w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    os.environ.clear()
    os.environ.update(job.environment)
    try:
        outcome = ranks_module(job.framework).run_rank(job, rank)
    except Inconclusive as reason:
        outcome = Outcome(f"on rank {rank}, {reason}", is_inconclusive=True)
    except (Exception, SystemExit) as error:
        from_transport = any(word in str(error).lower() for word in ("gloo", "nccl"))
        outcome = Outcome(f"rank {rank} failed:\n{traceback.format_exc()}", False, from_transport)
    sys.stdout.flush()
    parent.send(outcome)
    # Leaving would close the connections that other ranks may still be reading from.
    with contextlib.suppress(EOFError):
        parent.recv()
    os._exit(0)


class _Ranks:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.outcomes: dict[int, Outcome] = {}
        self.running: dict[Any, int] = {}
        self._processes: dict[int, tuple[BaseProcess, Connection]] = {}
        # Paddle starts threads as it is imported, so it cannot be forked.
        self._context: Any = multiprocessing.get_context(
            "forkserver" if job.framework == "torch" else "spawn"
        )
        if job.framework == "torch":
            self._context.set_forkserver_preload(_PRELOADED)

    def start(self, rank: int) -> None:
        ours, theirs = self._context.Pipe()
        process = self._context.Process(target=_rank_main, args=(self.job, rank, theirs))
        process.start()
        theirs.close()
        self._processes[rank] = process, ours
        self.running[ours] = rank

    def collect(self, seconds: float) -> list[int]:
        """The ranks that end within that time."""
        ended = []
        for ready in wait(list(self.running), seconds):
            rank = self.running.pop(ready)
            process, connection = self._processes[rank]
            try:
                self.outcomes[rank] = connection.recv()
            except EOFError:
                process.join()
                path = _output_path(self.job, rank)
                said = path.read_text(errors="replace")[-_OUTPUT_TAIL:] if path.exists() else ""
                self.outcomes[rank] = Outcome(
                    f"rank {rank} died with status {process.exitcode}\n{said}"
                )
            ended.append(rank)
        return ended

    def stop(self, ranks: Sequence[int] | None = None) -> None:
        stopped = [
            self._processes.pop(r) for r in (list(self._processes) if ranks is None else ranks)
        ]
        for process, _ in stopped:
            process.kill()
        for process, connection in stopped:
            process.join()
            connection.close()


def run_ranks(
    job: Job, ranks: Sequence[int], is_doomed: Callable[[], bool] | None = None
) -> dict[int, Outcome]:
    """The outcomes of the ranks that ended, in that order.

    Whenever the records stand still, `is_doomed` is asked whether waiting is pointless. Ranks on
    the fake backend need no peers, so only a few of them run at a time.
    """
    are_alone = job.backend == "fake"
    at_once = (os.cpu_count() or 1) if are_alone else len(ranks)
    waiting = list(reversed(ranks))
    group = _Ranks(job)
    progress, moved_at, is_asked = (0, 0), time.monotonic(), False
    try:
        while waiting or group.running:
            while waiting and len(group.running) < at_once:
                group.start(waiting.pop())
                moved_at = time.monotonic()
            ended = group.collect(0.25)
            if any(group.outcomes[rank].failure for rank in ended):
                break
            if are_alone:
                group.stop(ended)
            files = [job.folder / f"rank-{rank}.jsonl" for rank in group.running.values()]
            now = len(group.outcomes), sum(file.stat().st_size for file in files if file.exists())
            if now != progress:
                progress, moved_at, is_asked = now, time.monotonic(), False
            elif time.monotonic() - moved_at > job.timeout:
                break
            elif is_doomed and not is_asked and time.monotonic() - moved_at > 0.5:
                is_asked = True
                if is_doomed():
                    break
    finally:
        group.stop()
    return group.outcomes
