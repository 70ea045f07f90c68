"""Recording a rank of a job that the user has launched."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from shardcheck._journal import Journal
from shardcheck._mesh import Mesh, MeshShape
from shardcheck._naming import Naming, Place, Rename
from shardcheck._program import PathLike
from shardcheck._recorder import Options

Framework = Literal["torch", "paddle"]


def check_framework(framework: str) -> None:
    if framework not in ("torch", "paddle"):
        raise ValueError(f'`framework` is "torch" or "paddle", not {framework!r}')


def ranks_module(framework: Framework) -> Any:
    """The framework's `position`, `recorder_for` and `run_rank`. Only this imports it."""
    check_framework(framework)
    return importlib.import_module(f"shardcheck._{framework}.ranks")


@contextlib.contextmanager
def recording(
    folder: PathLike,
    mesh: MeshShape | None = None,
    *,
    steps: int | None = None,
    values: bool = True,
    place: Place | None = None,
    rename: Rename | None = None,
    skip: Sequence[str] = (),
    framework: Framework = "torch",
) -> Iterator[None]:
    """Record this rank's calls, and unless `values` is false its tensors, for `compare` or `trace`.

    Enter it on every rank, after the process group is made. The tensors stay in memory until it
    ends, or until `steps` optimizer steps are over.
    """
    ranks = ranks_module(framework)
    rank, world = ranks.position()
    layout = Mesh(world if mesh is None else mesh)
    if layout.rank_count != world:
        raise ValueError(f"the mesh has {layout.rank_count} ranks, but the job has {world}")
    if steps is not None and steps < 1:
        raise ValueError(f"`steps` must be at least 1, not {steps}")
    naming = Naming(place or {}, skip, rename or {})
    naming.check(layout)
    journal = Journal(Path(folder), rank, layout)
    with ranks.recorder_for(journal, Options(naming, values, steps)).running():
        yield
