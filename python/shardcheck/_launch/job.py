"""What the launcher tells each rank, and what each rank answers."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, cast

from shardcheck._core.mesh import Mesh
from shardcheck._record.adapter import Adapter
from shardcheck._record.stop import Stop


class RankModule(Protocol):
    """The functions by which a framework makes a process one rank of a job."""

    def rank_and_world_size(self) -> tuple[int, int]:
        """This process's place in a job that the user has launched."""

    def join_job(self, job: Job, rank: int, patches: ExitStack) -> None:
        """Make the process group, and set the default device and type."""

    def seed(self, number: int) -> None: ...

    def make_device_mesh(self, job: Job) -> object:
        """The framework's own kind of mesh, for the user's function."""

    def make_adapter(self, mesh: Mesh, *, is_fake: bool) -> Adapter: ...


@dataclass(frozen=True, kw_only=True)
class Framework:
    """It names its modules, since importing them takes seconds and only ranks need them."""

    name: str
    rank_module: str
    start_method: Literal["forkserver", "spawn"]
    preloaded: Sequence[str] = ()  # The fork server imports these once, for all ranks.

    def load(self) -> RankModule:
        return cast(RankModule, importlib.import_module(self.rank_module))


@dataclass(kw_only=True)
class Job:
    framework: Framework
    mesh: Mesh
    backend: str  # "gloo", "nccl", or "fake" for ranks that each run alone.
    # The user's function and its RecordOptions. Unpickling imports the user's modules, so it
    # waits until the rank has joined the job.
    pickled_task: bytes
    record: Path
    scratch: Path
    timeout: float
    dtype: str | None = None
    seed: int = 0
    is_partial: bool = False  # Only some ranks of the mesh are run.
    is_script: bool = False  # The user's code makes the process group itself, as under torchrun.
    gpu_count: int | None = (
        None  # How many virtual GPUs a rank sees. By default, one for each rank.
    )
    port: int = 0
    # The ranks' writes are seen by these ranks alone, but for those to `record` and `scratch`.
    isolates_files: bool = False
    store: Path | None = None  # A folder of tensors, which several runs share and write for real.
    # A forked rank would otherwise have the environment with which the fork server began.
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))

    @property
    def is_fake(self) -> bool:
        return self.backend == "fake"

    def output_path(self, rank: int) -> Path:
        return self.scratch / f"output-{rank}"

    @property
    def run_folder(self) -> Path:
        """It holds the files that the ranks write, and is removed when they have ended."""
        return self.scratch / "run"

    def stack_path(self, rank: int) -> Path:
        return self.run_folder / f"stack-{rank}"

    def refusal_path(self, rank: int) -> Path:
        return self.run_folder / f"refusal-{rank}"


@dataclass(kw_only=True)
class Outcome:
    """How a rank has ended."""

    stop: Stop | None = None  # None if the user's function has returned.
    left_at: str | None = None  # The `file:line` at which a script has called `sys.exit(0)`.
    used_patterns: set[str] = field(default_factory=set)
    precision: str = "float64"
    is_cut_short: bool = False  # The script was ended after its last recorded step.
