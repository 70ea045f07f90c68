"""Checking calls alone: each rank runs by itself, on a fake process group."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardcheck._api.frameworks import TORCH
from shardcheck._api.preparation import Train, name_of, require_installed
from shardcheck._api.rank_sample import MOST_RANKS_ALL_RUN, RankSample
from shardcheck._core.errors import Inconclusive, RankError, ShardcheckError
from shardcheck._core.mesh import Mesh, MeshShape
from shardcheck._core.program import PathLike, refuse_empty_paths, trace, verdict
from shardcheck._core.report import Report
from shardcheck._launch.job import Job
from shardcheck._launch.pickling import pickled
from shardcheck._launch.processes import run_ranks
from shardcheck._launch.reliance import Degree, Reliance, greatest_reliance
from shardcheck._launch.scratch import scratch_folder
from shardcheck._launch.script import Script
from shardcheck._record.files import clear_records
from shardcheck._record.options import RecordOptions

_MOST_REAL_RANKS = 8  # They all run at once, each with its share of the model.


@dataclass(frozen=True)
class _Attempt:
    result: Report | ShardcheckError
    reliance: Reliance | None
    is_cut_short: bool

    def is_in_doubt(self, *, is_cheap_to_settle: bool) -> bool:
        """Whether the result may come from what was made up.

        Where real ranks can settle it, a faint doubt is enough.
        """
        if isinstance(self.result, RankError):
            # A rank may look for a file that another has yet to write.
            is_early = is_cheap_to_settle or "FileNotFoundError" in str(self.result)
            least = Degree.CALLED if is_early else Degree.READ
        elif isinstance(self.result, Report) and self.result.status in ("pass", "error"):
            least = Degree.STEERED
        else:
            least = Degree.READ if is_cheap_to_settle else Degree.TESTED
        return self.reliance is not None and self.reliance.degree >= least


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
    refuse_empty_paths(against=against, out=out)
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
    label = f"capture of {name_of(train)}"
    spared = [*inputs, *([Path(against)] if against else [])]
    with scratch_folder() as scratch:
        folder = Path(out).absolute() if out else scratch / "capture"
        sample = None
        # A record that is kept, or held against another, needs every rank.
        if ranks is None and mesh.rank_count > MOST_RANKS_ALL_RUN and not out and not against:
            arguments = train.arguments if isinstance(train, Script) else ()
            sample = RankSample(folder, mesh.rank_count, arguments)
            chosen = sample.first

        def attempt(backend: str, ranks: Sequence[int]) -> _Attempt:
            job = Job(
                framework=TORCH,
                mesh=mesh,
                backend=backend,
                pickled_task=pickled((train, options)),
                record=folder,
                scratch=Path(tempfile.mkdtemp(prefix=backend, dir=scratch)),
                timeout=timeout,
                is_partial=len(ranks) < mesh.rank_count,
                is_script=isinstance(train, Script),
                isolates_files=isinstance(train, Script),
            )
            clear_records([folder], spared)
            is_stuck = None if job.is_fake else lambda: trace(folder).status == "fail"
            more_ranks = sample.more if sample else tuple
            outcomes = run_ranks(job, ranks, is_stuck, more_ranks=more_ranks).values()
            result: Report | ShardcheckError
            try:
                result = verdict(folder, label, against=against, settings=settings)
            except (Inconclusive, RankError) as error:
                result = error
            is_cut_short = any(outcome.is_cut_short for outcome in outcomes)
            return _Attempt(result, greatest_reliance(job.scratch), is_cut_short)

        last = attempt("fake", chosen)
        note = _note_on_fake_ranks(chosen, sample, mesh)
        if (reliance := last.reliance) and mesh.rank_count <= _MOST_REAL_RANKS:
            if last.is_in_doubt(is_cheap_to_settle=True):
                last = attempt("gloo", range(mesh.rank_count))
                note = f"ran all ranks together, with real values, because of {reliance.where}."
        elif reliance and last.is_in_doubt(is_cheap_to_settle=False):
            raise _beyond_capture(last.result, reliance)
    if isinstance(last.result, ShardcheckError):
        raise last.result
    cut = f"cut the script short after {options.steps} optimizer steps; --steps 0 runs it all."
    return last.result.with_notes([note, *([cut] if last.is_cut_short else [])])


def _note_on_fake_ranks(chosen: Sequence[int], sample: RankSample | None, mesh: Mesh) -> str:
    world, why = mesh.rank_count, ""
    which = f"ranks {', '.join(map(str, chosen))} of" if len(chosen) < world else "all"
    if sample and len(sample.ranks) < world:
        which = f"{len(sample.ranks)} of"
        why = (
            " They are the first, the last, an even spread, those whose numbers are in the code, "
            f"and partners for each that acts in a new way. --ranks 0-{world - 1} runs all."
        )
    elif sample:
        which = "all"
        if site := sample.one_sided_test:
            why = f" A sample would not do, as other ranks might differ at {site[0]}:{site[1]}."
    return (
        f"captured {which} {world} ranks, on a fake process group. Values are not real, "
        f"so branches and sizes that depend on data are not covered.{why}"
    )


def _beyond_capture(result: Report | ShardcheckError, reliance: Reliance) -> Inconclusive:
    why = (
        f"{reliance.where}. Capture runs each rank alone, and makes up what the others send. "
        f"With {_MOST_REAL_RANKS} ranks or fewer it uses real ones, so check a smaller world."
    )
    if reliance.degree == Degree.STEERED:
        return Inconclusive(why)
    return Inconclusive(f"{why} It came to this, which may be no fault of the code's:\n\n{result}")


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

    `train` runs as each of `ranks` on a fake process group, and is given the DeviceMesh if it needs
    an argument. Have it make three steps, as DDP rebuilds its buckets in the second. `against` is a
    spec, with `settings` for its keys, or a capture kept with `out`. By default all ranks run, or
    with neither of those a sample if there are over 64. Where a size or a branch comes from a value
    of other ranks, a mesh of up to 8 runs on real ranks.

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
