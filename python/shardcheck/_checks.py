"""The two checks: calls alone on a fake process group, and values on real ranks."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from shardcheck._launch import Job, Outcome, run_ranks
from shardcheck._mesh import Mesh, MeshShape
from shardcheck._naming import Naming, Place, Rename
from shardcheck._pickling import pickled
from shardcheck._program import PathLike, compare, program, trace
from shardcheck._recorder import PRECISIONS, Options
from shardcheck._recording import Framework, check_framework
from shardcheck._report import Inconclusive, RankError, Report

Train = Callable[..., object]

# What `compare` says of its own options, or of calls that `trace` has matched here.
_VERIFY_WORDS: dict[object, str] = {
    "To compare only what both hold, add --common.": "Name those in `rename`, `place` or `skip`.",
    "not compared, as the numbers of ranks differ: the calls": "the ranks agree in their calls",
    " and 0 calls": "",
}


@contextlib.contextmanager
def _folders(out: PathLike | None, framework: Framework) -> Iterator[tuple[Path, Path]]:
    """Where the records go, and a folder for everything else."""
    program()
    check_framework(framework)
    if not importlib.util.find_spec(framework):
        raise Inconclusive(f"{framework} is not installed: pip install 'shardcheck[{framework}]'")
    with tempfile.TemporaryDirectory(prefix="shardcheck-") as scratch:
        yield Path(out).absolute() if out else Path(scratch), Path(scratch)


def _cleared(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for ending in ("jsonl", "safetensors"):
        for file in folder.glob(f"rank-*.{ending}"):
            file.unlink()
    return folder


def _new_folder(parent: Path, name: str) -> Path:
    return Path(tempfile.mkdtemp(prefix=name, dir=parent))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _require_ends(
    job: Job, ranks: Sequence[int], outcomes: Mapping[int, Outcome], who: str
) -> None:
    __tracebackhide__ = True
    for outcome in sorted(outcomes.values(), key=lambda outcome: outcome.lost_a_peer):
        if outcome.is_inconclusive:
            raise Inconclusive(outcome.failure)
        if outcome.failure:
            raise RankError(f"{who}, {outcome.failure}")
    if unfinished := [rank for rank in ranks if rank not in outcomes]:
        raise Inconclusive(
            f"{who}, rank {unfinished[0]} made no call and no step in {job.timeout:g} s, and no "
            "other rank is seen to hold it up; if it is only slow, raise `timeout`"
        )


def _reworded(report: Report, words: Mapping[object, str]) -> Report:
    text = report.text
    for old, new in words.items():
        text = text.replace(str(old), new)
    return dataclasses.replace(report, text=text)


def _name_of(function: Train) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", function))


def capture_report(
    train: Train,
    mesh: Mesh,
    options: Options,
    *,
    ranks: Iterable[int] | None,
    against: PathLike | None,
    settings: Mapping[str, object] | None,
    out: PathLike | None,
    timeout: float,
) -> Report:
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
    with _folders(out, "torch") as (records, scratch):
        folder = _cleared(records if out else scratch / "capture")
        is_partial = len(chosen) < mesh.rank_count
        task = pickled((train, options))
        job = Job("torch", mesh, folder, scratch, task, timeout, "fake", partial=is_partial)
        _require_ends(
            job, chosen, run_ranks(job, chosen), "under capture, where values are not real"
        )
        report = trace(folder, spec=None if is_capture else against, settings=settings)
        if against and is_capture and report.status != "fail":
            report = compare(against, folder)
    which = f"ranks {', '.join(map(str, chosen))} of" if is_partial else "all"
    note = (
        f"captured {which} {mesh.rank_count} ranks, on a fake process group. Values are not real, "
        "so branches and sizes that depend on data are not covered."
    )
    return _reworded(report, {folder: f"capture of {_name_of(train)}"}).with_notes([note])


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
        Options(values=False),
        ranks=ranks,
        against=against,
        settings=settings,
        out=out,
        timeout=timeout,
    ).require_pass()


def _default_backend(framework: Framework, mesh: Mesh) -> str:
    if framework != "torch":
        return "gloo"
    import torch

    return "nccl" if torch.cuda.device_count() >= mesh.rank_count else "gloo"


def _fault_in_calls(job: Job, outcomes: Mapping[int, Outcome]) -> Report | None:
    """A mismatch may crash a rank, but a rank that crashes by itself is no hang."""
    if not any(job.folder.glob("rank-*.jsonl")):
        return None
    report = trace(job.folder)
    has_crash = any(outcome.failure and not outcome.lost_a_peer for outcome in outcomes.values())
    if report.status == "fail" and (report.findings[0].kind == "mismatch" or not has_crash):
        return report
    return None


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
    framework: Framework = "torch",
    backend: str | None = None,
    out: PathLike | None = None,
    timeout: float = 120,
) -> Report:
    """Run `train` on one rank and on `mesh`, and compare outputs, gradients and updated params.

    `train` builds a model and steps it, and is given the mesh if it needs an argument. Every
    process starts from `seed`, with `dtype` as the default type. `reference` runs on the one rank
    in its stead. `place`, `rename` and `skip` describe the mesh's tensors by name. With
    `copy_weights`, its params start as pieces of the reference's. `out` keeps both records.

    Raises CheckFailed, Inconclusive or RankError unless the check passes.
    """
    __tracebackhide__ = True
    layout = Mesh(mesh)
    naming = Naming(place or {}, skip, rename or {})
    naming.check(layout)
    if dtype not in PRECISIONS:
        raise ValueError(f"`dtype` is one of {', '.join(PRECISIONS)}, not {dtype!r}")
    if backend not in (None, "gloo", "nccl") or (backend == "nccl" and framework != "torch"):
        raise ValueError(f'`backend` is "gloo", or for torch "nccl", not {backend!r}')
    with _folders(out, framework) as (records, scratch):
        transport = backend or _default_backend(framework, layout)

        def job_of(name: str, shape: Mesh, function: Train, options: Options) -> Job:
            folder, own = _cleared(records / name), _new_folder(scratch, name)
            task = pickled((function, options))
            job = Job(framework, shape, folder, own, task, timeout, transport, dtype, seed)
            return dataclasses.replace(job, port=_free_port())

        alone = job_of(
            "reference", layout.of_ones(), reference or train, Options(Naming(skip=skip))
        )
        standard = run_ranks(alone, [0])
        _require_ends(alone, [0], standard, "in the reference")

        options = Options(naming, weights_from=alone.folder if copy_weights else None)
        job = job_of("mesh", layout, train, options)
        ranks = range(layout.rank_count)
        outcomes = run_ranks(job, ranks, lambda: _fault_in_calls(job, {}) is not None)
        report = _fault_in_calls(job, outcomes)
        if not report:
            _require_ends(job, ranks, outcomes, "on the mesh")
            used = set().union(*(outcome.used_patterns for outcome in outcomes.values()))
            if unused := [pattern for pattern in naming.place if pattern not in used]:
                raise ValueError(f"no tensor matches `{unused[0]}` in `place`")
            report = compare(alone.folder, job.folder, atol=atol, rtol=rtol)
    report = _reworded(
        report, {alone.folder: "the reference", job.folder: _name_of(train)} | _VERIFY_WORDS
    )
    if report.status == "pass" and not report.compared:
        raise Inconclusive("no tensor was recorded: call a module, or `shardcheck.observe`")
    notes = []
    narrower = {one.precision for one in [*standard.values(), *outcomes.values()]}
    if narrower := narrower - {"float64", dtype}:
        notes.append(f"the code casts to {' and '.join(sorted(narrower))}, which widens the bounds")
    return report.with_notes(notes).require_pass()
