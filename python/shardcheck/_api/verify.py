"""Checking values: real ranks, held against the same training on one rank."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from shardcheck._api.frameworks import TORCH, FrameworkName, framework_named
from shardcheck._api.preparation import Train, name_of, require_installed
from shardcheck._api.script_runs import ScriptCheck
from shardcheck._api.sweep import Combination
from shardcheck._api.verify_script import report_on
from shardcheck._core.mesh import Mesh, MeshShape
from shardcheck._core.naming import Naming, Place, Rename
from shardcheck._core.program import PathLike, refuse_empty_paths, trace, verdict
from shardcheck._core.report import Report
from shardcheck._launch import loopback
from shardcheck._launch.job import Framework, Job, Outcome
from shardcheck._launch.pickling import pickled
from shardcheck._launch.processes import run_ranks
from shardcheck._launch.scratch import scratch_folder
from shardcheck._record.files import clear_records
from shardcheck._record.options import RecordOptions
from shardcheck._record.tensors import FLOAT_TYPES
from shardcheck._script.run import Run
from shardcheck._script.values import STORE


def verify(
    train: Train,
    mesh: MeshShape,
    *,
    reference: Train | None = None,
    place: Place | None = None,
    rename: Rename | None = None,
    skip: Sequence[str] = (),
    copy_weights: bool = False,
    dtype: str = "float64",
    atol: float | None = None,
    rtol: float | None = None,
    seed: int = 0,
    framework: FrameworkName = "torch",
    backend: str | None = None,
    out: PathLike | None = None,
    timeout: float = 120,
    replay: bool = False,
) -> Report:
    """Run `train` on one rank and on `mesh`, and compare outputs, gradients and updated params.

    `train` builds a model and steps it, and is given the mesh if it needs an argument. Every
    process starts from `seed`, with `dtype` as the default type. `reference` runs on the one rank
    instead. `place`, `rename` and `skip` describe the mesh's tensors by name. With
    `copy_weights`, its params start as pieces of the reference's. `out` keeps both records.
    With `replay`, the function is instead checked as `verify_script` checks a script.

    Raises CheckFailed, Inconclusive or RankError unless the check passes.
    """
    __tracebackhide__ = True
    refuse_empty_paths(out=out)
    layout = Mesh(mesh)
    naming = Naming(place=place or {}, skip=skip, rename=rename or {})
    naming.check(layout)
    if dtype not in FLOAT_TYPES:
        raise ValueError(f"`dtype` is one of {', '.join(FLOAT_TYPES)}, not {dtype!r}")
    if backend not in (None, "gloo", "nccl") or (backend == "nccl" and framework != "torch"):
        raise ValueError(f'`backend` is "gloo", or for torch "nccl", not {backend!r}')
    library = framework_named(framework)
    require_installed(library)
    if replay:
        if library is not TORCH or any((place, rename, skip, copy_weights, atol, rtol)):
            raise ValueError("`replay` is for torch, and finds names, places and bounds by itself")
        check = ScriptCheck(
            label=name_of(train),
            combinations=[Combination(train, layout)],
            reference=reference or train,
            steps=None,
            timeout=timeout,
            out=Path(out).absolute() if out else None,
        )
        return report_on(check).require_pass()
    carrier = backend or _default_backend(library, layout)
    with scratch_folder() as scratch:
        records = Path(out).absolute() if out else scratch

        def make_job(name: str, shape: Mesh, function: Train, options: RecordOptions) -> Job:
            return Job(
                framework=library,
                mesh=shape,
                backend=carrier,
                pickled_task=pickled((function, options)),
                record=records / name,
                scratch=Path(tempfile.mkdtemp(prefix=name, dir=scratch)),
                timeout=timeout,
                dtype=dtype,
                seed=seed,
                port=loopback.free_port(),
            )

        clear_records([records / "reference", records / "mesh"])
        options = RecordOptions(naming=Naming(skip=skip), races=False)
        reference_job = make_job("reference", layout.of_one_rank(), reference or train, options)
        outcomes = list(run_ranks(reference_job, [0]).values())

        weights_from = reference_job.record if copy_weights else None
        options = RecordOptions(naming=naming, weights_from=weights_from)
        habits = scratch / "habits" / "beside" if library is TORCH and carrier == "gloo" else None
        if habits:
            for folder in (habits, habits.parent / STORE):
                folder.mkdir(parents=True)
            options.watching = Run(kind="beside", folder=habits, steps=None)
        job = make_job("mesh", layout, train, options)
        if _have_finished(outcomes, 1):
            ranks = range(layout.rank_count)
            on_mesh = run_ranks(job, ranks, lambda: trace(job.record).status == "fail").values()
            if _have_finished(on_mesh, layout.rank_count):
                _require_patterns_used(naming.place, on_mesh)
            outcomes += on_mesh
        report = verdict(
            job.record,
            name_of(train),
            reference=reference_job.record,
            habits=habits,
            skips_tensors=bool(skip),
            atol=atol,
            rtol=rtol,
        )
    return report.with_notes(_notes_on_casts(outcomes, dtype)).require_pass()


def _default_backend(framework: Framework, mesh: Mesh) -> str:
    if framework is not TORCH:
        return "gloo"
    import torch

    return "nccl" if torch.cuda.device_count() >= mesh.rank_count else "gloo"


def _have_finished(outcomes: Iterable[Outcome], count: int) -> bool:
    return sum(outcome.stop is None for outcome in outcomes) == count


def _require_patterns_used(place: Place, outcomes: Iterable[Outcome]) -> None:
    used = set().union(*(outcome.used_patterns for outcome in outcomes))
    if unused := [pattern for pattern in place if pattern not in used]:
        raise ValueError(f"no tensor matches `{unused[0]}` in `place`")


def _notes_on_casts(outcomes: Iterable[Outcome], dtype: str) -> list[str]:
    narrower = sorted({outcome.precision for outcome in outcomes} - {"float64", dtype})
    if not narrower:
        return []
    types = " and ".join(narrower)
    return [f"the code casts to {types}, which widens the bounds of what is computed from that"]
