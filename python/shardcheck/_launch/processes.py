"""A process for each rank, watched until all are done, one fails, or nothing moves."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from multiprocessing.connection import wait

from shardcheck._launch import stacks
from shardcheck._launch.confinement.setup import prepare_run
from shardcheck._launch.endings import stop_for_death, stop_for_idle_script
from shardcheck._launch.job import Job, Outcome
from shardcheck._launch.lifetime import descendants, kill_ranks
from shardcheck._launch.progress import Progress
from shardcheck._launch.resources import Resources
from shardcheck._launch.scratch import remove_folder
from shardcheck._launch.start import Started, start_process
from shardcheck._record.stop import Stop, record_stop

_POLL_SECONDS = 0.1
_STALL_SECONDS = 0.25  # How long the records stand still before they are searched for a hang.
_STALLS_PER_SEARCH = 4  # And for this many times as long as the last search took.
_START_SECONDS = 60  # The least time that ranks get to reach the user's code.
_PEER_SECONDS = 1  # How long a rank that has lost a peer waits to hear what became of it.


class _Processes:
    def __init__(self, job: Job, start: Callable[[Job, int], Started]) -> None:
        self.job = job
        self.outcomes: dict[int, Outcome] = {}
        self.running: dict[int, Started] = {}
        self._started: dict[int, Started] = {}
        self._start = start

    def start(self, rank: int) -> None:
        self._started[rank] = self.running[rank] = self._start(self.job, rank)

    def collect(self, seconds: float) -> list[int]:
        """The ranks that end within that time."""
        ready = wait([connection for _, connection in self.running.values()], seconds)
        ended = []
        for rank, (process, connection) in list(self.running.items()):
            # A dead rank's connection stays open while its DataLoader's workers live.
            if connection in ready or not process.is_alive():
                self.outcomes[rank] = self._last_word(rank)
                del self.running[rank]
                ended.append(rank)
        return ended

    def _last_word(self, rank: int) -> Outcome:
        process, connection = self.running[rank]
        try:
            if connection.poll():
                outcome: Outcome = connection.recv()
                return outcome
        except (EOFError, ConnectionError):
            pass
        process.join()
        return Outcome(stop=stop_for_death(process.exitcode, self.job, rank))

    def stops(self) -> list[Stop]:
        return [outcome.stop for outcome in self.outcomes.values() if outcome.stop]

    def wait_for_the_cause(self) -> None:
        """A rank that loses a peer may say so before the peer has told why it left."""
        deadline = time.monotonic() + _PEER_SECONDS
        while self.running and all(stop.lost_peer for stop in self.stops()):
            if (left := deadline - time.monotonic()) < 0:
                break
            self.collect(min(left, _POLL_SECONDS))

    def pids(self) -> dict[int, int]:
        return {rank: process.pid for rank, (process, _) in self.running.items() if process.pid}

    def stop_all(self) -> None:
        self.stop(list(self._started))

    def stop(self, ranks: Sequence[int]) -> None:
        kill_ranks([self._started[rank][0] for rank in ranks])
        for process, connection in map(self._started.pop, ranks):
            process.join()
            connection.close()


class _Watch:
    """Decides when ranks that are still running have to be stopped."""

    def __init__(
        self, processes: _Processes, progress: Progress, is_stuck: Callable[[], bool] | None
    ) -> None:
        self._job = processes.job
        self._processes = processes
        self._progress = progress
        self._is_stuck = is_stuck
        self._resources = Resources([self._job.record, self._job.scratch])
        self._stall_seconds = _STALL_SECONDS
        self._seen = self._searched = self._steps_seen = (0, 0)
        self.restart_clocks()

    def restart_clocks(self) -> None:
        self._moved_at = self._stepped_at = time.monotonic()

    def must_stop(self) -> bool:
        ended, now = len(self._processes.outcomes), time.monotonic()
        if (seen := (ended, self._progress.bytes)) != self._seen:
            self._seen, self._moved_at = seen, now
        if (seen := (ended, self._progress.steps_begun)) != self._steps_seen:
            self._steps_seen, self._stepped_at = seen, now
        if not self._have_begun():
            self._stepped_at = now
        return self._is_refused() or self._is_too_large() or self._hangs() or self._times_out()

    def _have_begun(self) -> bool:
        return all(map(self._progress.has_begun, self._processes.running))

    def _is_refused(self) -> bool:
        for rank, pid in self._processes.pids().items():
            if (path := self._job.refusal_path(rank)).exists():
                refusal = json.loads(path.read_text())
                line = refusal["line"] or stacks.ask_for_lines(self._job, {rank: pid}).get(rank)
                where = f"at {line}, " if line else ""
                return self._give([rank], Stop("unsupported", where + refusal["why"]))
        return False

    def _is_too_large(self) -> bool:
        pids = self._processes.pids()
        why = self._resources.shortage(lambda: descendants(pids.values()))
        return why is not None and self._give(pids, Stop("unsupported", why))

    def _hangs(self) -> bool:
        start = time.monotonic()
        if not self._is_stuck or self._searched == self._seen:
            return False
        if start - self._moved_at < self._stall_seconds:
            return False
        self._searched = self._seen
        is_stuck = self._is_stuck()
        self._stall_seconds = max(_STALL_SECONDS, _STALLS_PER_SEARCH * (time.monotonic() - start))
        return is_stuck

    def _times_out(self) -> bool:
        timeout = (
            self._job.timeout if self._have_begun() else max(self._job.timeout, _START_SECONDS)
        )
        if time.monotonic() - self._moved_at > timeout:
            what = "no call and no step"
        elif self._job.is_script and self._moved_at - self._stepped_at > timeout:
            what = "calls but no step"
        else:
            return False
        pids = self._processes.pids()
        lines = stacks.describe(stacks.ask_for_lines(self._job, pids))
        message = f"made {what} in {timeout:g} s" + (f" ({lines})" if lines else "")
        return self._give(pids, Stop("timed_out", message))

    def _give(self, ranks: Iterable[int], stop: Stop) -> bool:
        self._processes.outcomes |= dict.fromkeys(ranks, Outcome(stop=stop))
        return True


def run_ranks(
    job: Job,
    ranks: Sequence[int],
    is_stuck: Callable[[], bool] | None = None,
    on_progress: Callable[[Mapping[int, int]], None] | None = None,
    more_ranks: Callable[[], Sequence[int]] = tuple,
    start: Callable[[Job, int], Started] = start_process,
) -> dict[int, Outcome]:
    """The outcomes of the ranks that ended. Why one did not finish also goes into its record.

    Whenever the records stand still, `is_stuck` is asked whether waiting is pointless.
    `on_progress` is given the steps that each rank has finished, at the start and as they change.
    Whenever all ranks have finished, `more_ranks` may give others to run on the fake backend.
    """
    processes, progress = _Processes(job, start), Progress(job.record)
    prepare_run(job)
    try:
        watch, wave = _Watch(processes, progress, is_stuck), ranks
        while wave:
            progress.follow(wave)
            _run(processes, wave, progress, watch, on_progress)
            has_finished = len(processes.outcomes) == len(progress.steps) and not processes.stops()
            wave = more_ranks() if has_finished else ()
    finally:
        processes.stop_all()
        remove_folder(job.run_folder)
    outcomes = processes.outcomes
    if job.is_script and has_finished and not progress.calls and not progress.steps_begun:
        first = outcomes[ranks[0]]
        first.stop = stop_for_idle_script(first.left_at, job, ranks[0])
    for rank, outcome in outcomes.items():
        if outcome.stop:
            record_stop(outcome.stop, job.record, rank, job.mesh, is_partial=job.is_partial)
    return outcomes


def _run(
    processes: _Processes,
    ranks: Sequence[int],
    progress: Progress,
    watch: _Watch,
    on_progress: Callable[[Mapping[int, int]], None] | None,
) -> None:
    # Ranks on the fake backend need no peers, so only a few of them run at a time.
    is_fake = processes.job.is_fake
    at_once = (os.cpu_count() or 1) if is_fake else len(ranks)
    waiting = list(reversed(ranks))
    shown = None
    while True:
        if on_progress and progress.steps != shown:
            shown = dict(progress.steps)
            on_progress(shown)
        while waiting and len(processes.running) < at_once:
            processes.start(waiting.pop())
            watch.restart_clocks()
        if not processes.running or watch.must_stop():
            return
        ended = processes.collect(_POLL_SECONDS)
        progress.read([*processes.running, *ended])
        if any(processes.outcomes[rank].stop for rank in ended):
            processes.wait_for_the_cause()
            return
        if is_fake and ended:
            processes.stop(ended)
