"""Choosing when a script's libraries are imported once for all of its runs."""

from __future__ import annotations

import dataclasses
import functools
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from shardcheck._core.system import IS_LINUX
from shardcheck._launch.job import Job
from shardcheck._launch.rank_servers import RankServers
from shardcheck._launch.script import Script
from shardcheck._launch.script_head import Head

# These are mostly in the fork server already, so only a sweep repays the servers' memory.
_PRELOADED = {"torch", "numpy", "shardcheck", *sys.stdlib_module_names}


class HeldLibraries:
    """The runs' records must be in `records`. Only the servers of the latest world are kept."""

    def __init__(self, script: Script, scratch: Path, records: Path, *, is_sweep: bool) -> None:
        head = Head(script)
        self._load = functools.partial(_import_early, script, head.statements)
        self._scratch = scratch
        self._records = records
        self._is_wanted = IS_LINUX and (is_sweep or not head.packages <= _PRELOADED)
        self._gpu_count: int | None = None
        self._servers: dict[int, RankServers] = {}  # The mesh's and the reference's, by size.

    def servers_for(self, job: Job) -> RankServers | None:
        """None if each rank is to import for itself."""
        if job.gpu_count != self._gpu_count:
            self.close()
            self._gpu_count = job.gpu_count
        world = job.mesh.rank_count
        if self._is_wanted and world not in self._servers:
            scratch = Path(tempfile.mkdtemp(prefix="servers", dir=self._scratch))
            of_all = dataclasses.replace(
                job, scratch=scratch, record=scratch / "record", store=self._records
            )
            self._servers[world] = RankServers(of_all)
            self._is_wanted = self._servers[world].load(self._load)
        if not (self._is_wanted and self._servers[world].are_alive()):
            self._is_wanted = False
            self.close()
        return self._servers.get(world)

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()


def _import_early(script: Script, statements: Sequence[str]) -> bool:
    from shardcheck._script.early_imports import import_early  # Only ranks import PyTorch.

    return import_early(script, statements)
