"""Checking calls alone: each rank runs by itself, on a fake process group."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from shardcheck._api.frameworks import TORCH
from shardcheck._api.preparation import Train, name_of, require_installed
from shardcheck._core.mesh import Mesh, MeshShape
from shardcheck._core.program import PathLike, verdict
from shardcheck._core.report import Report
from shardcheck._launch.job import Job
from shardcheck._launch.pickling import pickled
from shardcheck._launch.processes import run_ranks
from shardcheck._launch.scratch import scratch_folder
from shardcheck._launch.script import Script
from shardcheck._record.files import clear_records
from shardcheck._record.options import RecordOptions


def capture_report(
    train: Train,
    mesh: Mesh,
    options: RecordOptions,
    *,
    ranks: Iterable[int] | None,
    against: PathLike | None,
    settings: Mapping[str, object] | None,
    out: PathLike | None,
    timeout: float,
    inputs: Sequence[Path] = (),
) -> Report:
    """The report of `capture`, pass or not. `inputs` are more files that `out` must spare."""
    __tracebackhide__ = True
    chosen = sorted(set(range(mesh.rank_count) if ranks is None else ranks))
    if not chosen or chosen[0] < 0 or chosen[-1] >= mesh.rank_count:
        raise ValueError(f"`ranks` must be some of 0 to {mesh.rank_count - 1}, not {chosen}")
    if against and not Path(against).exists():
        raise FileNotFoundError(f"there is no spec or capture at {against}")
    if against and out and Path(against).resolve() == Path(out).resolve():
        raise ValueError("`out` would replace the capture that it is held against")
    is_capture = against is not None and Path(against).is_dir()
    if settings and (not against or is_capture):
        raise ValueError("`settings` are for a spec, and `against` names none")
    require_installed(TORCH)
    is_partial = len(chosen) < mesh.rank_count
    with scratch_folder() as scratch:
        folder = Path(out).absolute() if out else scratch / "capture"
        job = Job(
            framework=TORCH,
            mesh=mesh,
            backend="fake",
            pickled_task=pickled((train, options)),
            record=folder,
            scratch=scratch,
            timeout=timeout,
            is_partial=is_partial,
            is_script=isinstance(train, Script),
            isolates_files=isinstance(train, Script),
        )
        clear_records([folder], [*inputs, *([Path(against)] if against else [])])
        run_ranks(job, chosen)
        label = f"capture of {name_of(train)}"
        report = verdict(folder, label, against=against or None, settings=settings)
    which = f"ranks {', '.join(map(str, chosen))} of" if is_partial else "all"
    note = (
        f"captured {which} {mesh.rank_count} ranks, on a fake process group. Values are not real, "
        "so branches and sizes that depend on data are not covered."
    )
    return report.with_notes([note])


def capture(
    train: Train,
    mesh: MeshShape,
    *,
    ranks: Iterable[int] | None = None,
    against: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    out: PathLike | None = None,
    timeout: float = 120,
) -> Report:
    """Find hangs and mismatched calls in PyTorch code, with no GPU and no communication.

    `train` runs as each of `ranks` (default: all) on a fake process group, and is given the
    DeviceMesh if it needs an argument. Have it make three steps, as DDP rebuilds its buckets in the
    second. `against` is a spec, with `settings` for its keys, or a capture kept with `out`.

    Raises CheckFailed, Inconclusive or RankError unless the check passes.
    """
    __tracebackhide__ = True
    return capture_report(
        train,
        Mesh(mesh),
        RecordOptions(values=False),
        ranks=ranks,
        against=against,
        settings=settings,
        out=out,
        timeout=timeout,
    ).require_pass()
