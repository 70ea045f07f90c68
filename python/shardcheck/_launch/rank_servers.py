"""A process for each rank that imports a script's libraries once, and is forked for each run.

Libraries read the rank and look for GPUs as they load, so the ranks cannot share one such process.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import os
import shutil
import signal
import time
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recv_handle, send_handle
from typing import NoReturn

from shardcheck._launch.confinement.setup import prepare_run
from shardcheck._launch.forks import fork_rank
from shardcheck._launch.job import Job
from shardcheck._launch.lifetime import end_with_pipe, kill_ranks
from shardcheck._launch.output import start_output
from shardcheck._launch.rank import RankProcess
from shardcheck._launch.resources import Resources
from shardcheck._launch.scratch import remove_folder
from shardcheck._launch.start import Started, start_process

_POLL_SECONDS = 0.1

# It imports the libraries, and says whether each run may start from the process as it then is.
Load = Callable[[], bool]


class RankServers:
    """`job` is like the runs' jobs, and its `store` holds their records."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._servers: list[Started] = []
        self._files = job.scratch / "after-imports"

    def load(self, load: Load) -> bool:
        """It is not told why this fails, as ranks that import for themselves will tell."""
        job = self._job
        prepare_run(job)
        for rank in range(job.mesh.rank_count):
            self._servers.append(start_process(job, rank, functools.partial(_serve, load)))
        try:
            if not self._wait_until_loaded():
                return False
            job.run_folder.rename(self._files)
        except (EOFError, OSError):
            return False
        return True

    def are_alive(self) -> bool:
        return all(process.is_alive() for process, _ in self._servers)

    def begin_run(self, job: Job) -> Job:
        """The servers' paths serve every run, with the files as the imports left them."""
        shutil.copytree(self._files, self._job.run_folder, symlinks=True)
        return dataclasses.replace(job, scratch=self._job.scratch)

    def start(self, job: Job, rank: int) -> Started:
        _, server = self._servers[rank]
        ours, theirs = Pipe()
        with theirs:
            server.send(job)
            send_handle(server, theirs.fileno(), None)
        return _ForkedRank(server), ours

    def close(self) -> None:
        kill_ranks([process for process, _ in self._servers])
        for process, connection in self._servers:
            process.join()
            connection.close()
        remove_folder(self._job.scratch)

    def _wait_until_loaded(self) -> bool:
        job, resources = self._job, Resources([self._job.scratch])
        loading = {connection for _, connection in self._servers}
        refusals = list(map(job.refusal_path, range(len(self._servers))))
        deadline = time.monotonic() + job.timeout
        while loading:
            for ready in loading.intersection(wait(loading, _POLL_SECONDS)):
                if not ready.recv():
                    return False
                loading.remove(ready)
            is_late = time.monotonic() > deadline
            if is_late or any(map(os.path.exists, refusals)) or resources.shortage(tuple):
                return False
        return True


class _ForkedRank:
    """It is its server's child, which tells its id and then how it has ended."""

    def __init__(self, server: Connection) -> None:
        self._server = server
        self.exitcode: int | None = None
        try:
            self.pid: int = server.recv()
        except EOFError as error:
            raise ChildProcessError("the process that holds its libraries has died") from error

    def is_alive(self) -> bool:
        return self.exitcode is None and not self._server.poll()

    def join(self) -> None:
        if self.exitcode is None:
            self.exitcode = -signal.SIGKILL  # As it is when its server dies.
            with contextlib.suppress(EOFError, ConnectionError):
                self.exitcode = self._server.recv()


def _serve(load: Load, job: Job, rank: int, launcher: Connection) -> None:
    process = RankProcess(job, rank)
    can_serve = False
    with contextlib.suppress(BaseException):
        process.prepare(job)
        can_serve = load()
    printed = job.output_path(rank).read_bytes()
    gc.freeze()
    launcher.send(can_serve)
    while can_serve:
        job = launcher.recv()
        with Connection(recv_handle(launcher)) as of_run:
            pipe, held_open = os.pipe()
            if (pid := fork_rank()) == 0:
                launcher.close()
                os.close(held_open)
                _become_rank(process, job, rank, of_run, pipe, printed)
        os.close(pipe)
        launcher.send(pid)
        launcher.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os.close(held_open)


def _become_rank(
    process: RankProcess, job: Job, rank: int, launcher: Connection, pipe: int, printed: bytes
) -> NoReturn:
    end_with_pipe(pipe)
    start_output(job.output_path(rank), printed)
    os.environ["MASTER_PORT"] = str(job.port)  # The last run's may still be closing.
    process.run(job, launcher)
