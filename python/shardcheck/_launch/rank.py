"""What runs in the process of each rank."""

from __future__ import annotations

import contextlib
import gc
import inspect
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from shardcheck._core.errors import Inconclusive
from shardcheck._launch import stacks
from shardcheck._launch.confinement.setup import confine_rank
from shardcheck._launch.endings import stop_for_exception
from shardcheck._launch.job import Job, Outcome
from shardcheck._launch.lifetime import end_with_launcher
from shardcheck._launch.output import redirect_streams
from shardcheck._launch.resources import volunteer_for_the_oom_killer
from shardcheck._launch.seeds import seed_as_torchrun, seed_process
from shardcheck._record.steps import StepTracker
from shardcheck._record.stop import Stop
from shardcheck._record.writer import RankWriter

_THREAD_SECONDS = 2


def rank_main(job: Job, rank: int, launcher: Connection) -> None:
    RankProcess(job, rank).run(job, launcher)


class RankProcess:
    """A fresh process, as it becomes a rank. It can be forked once it is `prepare`d."""

    def __init__(self, job: Job, rank: int) -> None:
        gc.freeze()  # Collecting would visit, and so copy, all that the fork server has imported.
        end_with_launcher()
        os.environ.clear()
        os.environ.update(job.environment)
        redirect_streams(job.output_path(rank))
        volunteer_for_the_oom_killer()
        self._rank = rank
        self._exits: list[str | None] = []
        self._patches = contextlib.ExitStack()
        self._is_prepared = False

    def prepare(self, job: Job) -> None:
        """All that a script's libraries must find in place as they are imported."""
        if job.is_script:
            _note_exits(self._exits)
        if job.is_script or job.isolates_files:
            confine_rank(job, self._rank)
        framework = job.framework.load()
        framework.join_job(job, self._rank, self._patches)
        if job.is_script:
            seed_as_torchrun(job.seed, self._rank, framework.seed)
        self._is_prepared = True

    def run(self, job: Job, launcher: Connection) -> NoReturn:
        stacks.answer_when_asked(job, self._rank)
        try:
            with self._patches:
                if not self._is_prepared:
                    self.prepare(job)
                outcome = self._train(job)
            outcome.left_at = self._exits[-1] if self._exits else None
        except Inconclusive as reason:
            outcome = Outcome(stop=Stop("unsupported", str(reason)))
        except BaseException as error:
            outcome = Outcome(stop=stop_for_exception(error, job, self._rank))
            with contextlib.suppress(OSError, ValueError):
                traceback.print_exception(error)  # In full, for one who suspects our own frames.
        launcher.send(outcome)
        # Leaving would close the connections that other ranks may still be reading from.
        with contextlib.suppress(EOFError):
            launcher.recv()
        os._exit(0)

    def _train(self, job: Job) -> Outcome:
        framework = job.framework.load()
        train, options = pickle.loads(job.pickled_task)
        if not job.is_script:
            seed_process(job.seed, framework.seed)
        writer = RankWriter(job.record, self._rank, job.mesh, is_partial=job.is_partial)
        adapter = framework.make_adapter(job.mesh, is_fake=job.is_fake)
        tracker = StepTracker(writer, adapter, options)
        with tracker.running(self._patches), options.watching():
            if _takes_mesh(train):
                train(framework.make_device_mesh(job))
            else:
                train()
            _wait_for_threads()
        if writer.why_abandoned:
            raise Inconclusive(writer.why_abandoned)
        return Outcome(
            used_patterns=options.naming.used_patterns,
            precision=tracker.precision,
            is_cut_short=tracker.is_cut_short,
        )


def _note_exits(lines: list[str | None]) -> None:
    def note_and_exit(status: Any = None, /) -> NoReturn:
        lines.append(stacks.own_line())
        raise SystemExit(status)

    sys.exit = note_and_exit


def _wait_for_threads() -> None:
    """A script's exit waits for its threads, and so for their calls. But a pool's never end."""
    deadline = time.monotonic() + _THREAD_SECONDS
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(max(deadline - time.monotonic(), 0))


def _takes_mesh(function: Callable[..., object]) -> bool:
    """The mesh is for a first parameter that has no default, or has `mesh` in its name."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    return first is not None and (first.default is first.empty or "mesh" in first.name)
