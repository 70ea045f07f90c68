"""A process for each rank, watched until all are done, one fails, or nothing moves."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from shardcheck._launch.job import Job, Outcome
from shardcheck._launch.lifetime import kill_rank
from shardcheck._launch.rank import rank_main
from shardcheck._record.files import events_path
from shardcheck._record.stop import Stop, record_stop

_OUTPUT_TAIL = 2000  # How many characters of a dead rank's output are shown.
_POLL_SECONDS = 0.25
_STALL_SECONDS = 0.5  # How long the records stand still before they are searched for a hang.


class _Processes:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.outcomes: dict[int, Outcome] = {}
        self.running: dict[Any, int] = {}  # Ranks, by the connection on which they will answer.
        self._processes: dict[int, tuple[BaseProcess, Connection]] = {}
        self._context: Any = multiprocessing.get_context(job.framework.start_method)
        if job.framework.preloaded:
            self._context.set_forkserver_preload(list(job.framework.preloaded))

    def start(self, rank: int) -> None:
        ours, theirs = self._context.Pipe()
        process = self._context.Process(target=rank_main, args=(self.job, rank, theirs))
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
                path = self.job.output_path(rank)
                output = path.read_text(errors="replace")[-_OUTPUT_TAIL:] if path.exists() else ""
                self.outcomes[rank] = Outcome(
                    stop=Stop("died", f"with status {process.exitcode}\n{output}")
                )
            ended.append(rank)
        return ended

    def recorded_bytes(self) -> int:
        """The size of the running ranks' records, which grows with every call and step."""
        files = [events_path(self.job.record, rank) for rank in self.running.values()]
        return sum(file.stat().st_size for file in files if file.exists())

    def stop_all(self) -> None:
        self.stop(list(self._processes))

    def stop(self, ranks: Iterable[int]) -> None:
        stopped = [self._processes.pop(rank) for rank in ranks]
        for process, _ in stopped:
            kill_rank(process)
        for process, connection in stopped:
            process.join()
            connection.close()


def run_ranks(
    job: Job, ranks: Sequence[int], is_stuck: Callable[[], bool] | None = None
) -> dict[int, Outcome]:
    """The outcomes of the ranks that ended. Why one did not finish also goes into its record.

    Whenever the records stand still, `is_stuck` is asked whether waiting is pointless. Ranks on
    the fake backend need no peers, so only a few of them run at a time.
    """
    at_once = (os.cpu_count() or 1) if job.is_fake else len(ranks)
    waiting = list(reversed(ranks))
    processes = _Processes(job)
    progress, moved_at, is_asked = (0, 0), time.monotonic(), False
    try:
        while waiting or processes.running:
            while waiting and len(processes.running) < at_once:
                processes.start(waiting.pop())
                moved_at = time.monotonic()
            ended = processes.collect(_POLL_SECONDS)
            if any(processes.outcomes[rank].stop for rank in ended):
                break
            if job.is_fake:
                processes.stop(ended)
            now = len(processes.outcomes), processes.recorded_bytes()
            if now != progress:
                progress, moved_at, is_asked = now, time.monotonic(), False
            elif time.monotonic() - moved_at > job.timeout:
                idle = Stop("timed_out", f"made no call and no step in {job.timeout:g} s")
                processes.outcomes |= dict.fromkeys(processes.running.values(), Outcome(stop=idle))
                break
            elif is_stuck and not is_asked and time.monotonic() - moved_at > _STALL_SECONDS:
                is_asked = True
                if is_stuck():
                    break
    finally:
        processes.stop_all()
    for rank, outcome in processes.outcomes.items():
        if outcome.stop:
            record_stop(outcome.stop, job.record, rank, job.mesh, is_partial=job.is_partial)
    return processes.outcomes
