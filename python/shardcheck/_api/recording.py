"""Recording from within the user's own code."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from shardcheck._api.frameworks import FrameworkName, framework_named
from shardcheck._core.mesh import Mesh, MeshShape
from shardcheck._core.naming import Naming, Place, Rename
from shardcheck._core.placement import Placement
from shardcheck._core.program import PathLike, refuse_empty_paths
from shardcheck._record.files import require_replaceable
from shardcheck._record.options import RecordOptions
from shardcheck._record.steps import StepTracker
from shardcheck._record.writer import RankWriter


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
    framework: FrameworkName = "torch",
) -> Iterator[None]:
    """Record this rank's calls, and unless `values` is false its tensors, for `compare` or `trace`.

    Enter it on every rank, after the process group is made. The tensors stay in memory until it
    ends, or until `steps` optimizer steps are over.
    """
    refuse_empty_paths(folder=folder)
    rank_module = framework_named(framework).load()
    rank, world = rank_module.rank_and_world_size()
    layout = Mesh(world if mesh is None else mesh)
    if layout.rank_count != world:
        raise ValueError(f"the mesh has {layout.rank_count} ranks, but the job has {world}")
    if steps is not None and steps < 1:
        raise ValueError(f"`steps` must be at least 1, not {steps}")
    naming = Naming(place=place or {}, skip=skip, rename=rename or {})
    naming.check(layout)
    StepTracker.require_idle()
    # Each rank looks at all ranks' files, so that all refuse together and none is left waiting.
    require_replaceable(Path(folder))
    tracker = StepTracker(
        RankWriter(Path(folder), rank, layout, begins_late=True),
        rank_module.make_adapter(layout, is_fake=False),
        RecordOptions(naming=naming, values=values, steps=steps),
    )
    with contextlib.ExitStack() as patches, tracker.running(patches):
        yield
    if why := tracker.writer.why_abandoned:
        warnings.warn(f"shardcheck stopped recording: {why}", RuntimeWarning, stacklevel=3)
    for omission in tracker.omissions:
        warnings.warn(f"shardcheck {omission}", RuntimeWarning, stacklevel=3)


def observe(name: str, tensor: Any, place: Placement | None = None) -> None:
    """Record a tensor, such as the loss, in the current step. Outside a check, do nothing.

    A plain tensor is taken as replicated on every axis that `place` does not name.
    """
    if StepTracker.active:
        StepTracker.active.observe(name, tensor, place or {})
