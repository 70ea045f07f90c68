"""Starting a fresh process for a rank."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from shardcheck._launch.job import Job
from shardcheck._launch.lifetime import Process
from shardcheck._launch.rank import rank_main

Started = tuple[Process, Connection]


def start_process(
    job: Job, rank: int, main: Callable[[Job, int, Connection], None] = rank_main
) -> Started:
    context: Any = multiprocessing.get_context(job.framework.start_method)
    if job.framework.preloaded:
        context.set_forkserver_preload(list(job.framework.preloaded))
    ours, theirs = context.Pipe()
    process = context.Process(target=main, args=(job, rank, theirs))
    with _hashing_alike():
        process.start()
    theirs.close()
    return process, ours


@contextlib.contextmanager
def _hashing_alike() -> Iterator[None]:
    """Ranks that are not forked from one server would each give a set of names another order."""
    if "PYTHONHASHSEED" in os.environ:
        yield
        return
    os.environ["PYTHONHASHSEED"] = "0"
    try:
        yield
    finally:
        del os.environ["PYTHONHASHSEED"]
