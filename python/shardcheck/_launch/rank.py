"""What runs in the process of each rank."""

from __future__ import annotations

import contextlib
import inspect
import os
import pickle
import random
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np

from shardcheck._core.errors import Inconclusive
from shardcheck._launch.job import Job, Outcome
from shardcheck._launch.lifetime import end_with_launcher
from shardcheck._record.steps import StepTracker
from shardcheck._record.stop import Stop
from shardcheck._record.writer import RankWriter

_THREAD_SECONDS = 2


def rank_main(job: Job, rank: int, launcher: Connection) -> None:
    end_with_launcher()
    with job.output_path(rank).open("w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    os.environ.clear()
    os.environ.update(job.environment)
    try:
        outcome = _run(job, rank)
    except Inconclusive as reason:
        outcome = Outcome(stop=Stop("unsupported", str(reason)))
    except (Exception, SystemExit) as error:
        outcome = Outcome(stop=Stop.of_exception(error))
    sys.stdout.flush()
    launcher.send(outcome)
    # Leaving would close the connections that other ranks may still be reading from.
    with contextlib.suppress(EOFError):
        launcher.recv()
    os._exit(0)


def _run(job: Job, rank: int) -> Outcome:
    framework = job.framework.load()
    with contextlib.ExitStack() as patches:
        framework.join_job(job, rank, patches)
        train, options = pickle.loads(job.pickled_task)
        random.seed(job.seed)
        np.random.seed(job.seed)
        framework.seed(job.seed)
        writer = RankWriter(job.record, rank, job.mesh, is_partial=job.is_partial)
        adapter = framework.make_adapter(job.mesh, is_fake=job.is_fake)
        tracker = StepTracker(writer, adapter, options)
        with tracker.running(patches):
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
    )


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
