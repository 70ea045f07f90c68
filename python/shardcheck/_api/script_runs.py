"""Running a script in each of the ways that the program asks for."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcheck._api import kept_runs
from shardcheck._api.frameworks import torch_for
from shardcheck._api.held_libraries import HeldLibraries
from shardcheck._api.preparation import Train
from shardcheck._api.sweep import Combination
from shardcheck._core.errors import Inconclusive
from shardcheck._core.program import trace
from shardcheck._launch import loopback
from shardcheck._launch.job import Job
from shardcheck._launch.pickling import pickled
from shardcheck._launch.processes import run_ranks
from shardcheck._launch.script import Script
from shardcheck._launch.start import start_process
from shardcheck._record.options import RecordOptions
from shardcheck._script.data_plan import counts_of, usage_of
from shardcheck._script.run import Run
from shardcheck._script.values import STORE, RecordedRun
from shardcheck.adapters.registry import known_adapters

_MOST_REPLAYS = 3
# Where each run begins on the progress bar, and what the bar calls it.
_STAGES = {
    "written": (0.0, "as written"),
    "widened": (0.3, "in float64"),
    "reference": (0.6, "on one rank"),
    "nudged": (0.7, "with its params moved"),
}

Tell = Callable[..., None]


@dataclass(kw_only=True)
class ScriptCheck:
    """What the user has asked for."""

    label: str
    combinations: Sequence[Combination]
    reference: Train
    steps: int | None
    timeout: float
    allow: Sequence[str] = ()
    strict: bool = False
    out: Path | None = None
    against: Path | None = None
    shows_output: bool = False


class ScriptRuns:
    """Each run's record is a folder of `root`, and the tensors of all are in one store there."""

    def __init__(self, check: ScriptCheck, scratch: Path) -> None:
        self._check = check
        self._scratch = scratch
        self._adapters = known_adapters()
        self._root = scratch / "runs"
        self._widened: dict[int, Path] = {}  # By the number of the combination.
        self._kept: dict[Path, Path] = {}  # The copy of each kept run.
        (self._root / STORE).mkdir(parents=True)
        self._libraries = None
        if isinstance(check.reference, Script):
            is_sweep = len(check.combinations) > 1
            self._libraries = HeldLibraries(check.reference, scratch, self._root, is_sweep=is_sweep)

    def close(self) -> None:
        if self._libraries:
            self._libraries.close()

    def answer(self, request: Mapping[str, Any], tell: Tell) -> None:
        try:
            tell(folder=str(self._carry_out(request, tell)))
        except Inconclusive as reason:
            tell(unavailable=str(reason))
        except ValueError as error:
            tell(error=str(error))
        except (OSError, subprocess.SubprocessError) as error:
            tell(unavailable=f"the script could not be run: {error}")

    def keep(self) -> None:
        if self._check.out and (self._root / "written").exists():
            settings = [one.settings for one in self._check.combinations]
            widened = [
                {"set": settings[at], "folder": one.name} for at, one in self._widened.items()
            ]
            kept_runs.write_index(self._root, widened)
            kept_runs.keep(self._root, self._check.out)

    def _copy_of_kept(self, number: int) -> Path:
        """A run and its replay must have one store."""
        assert self._check.against
        kept = kept_runs.kept_run(self._check.against, self._check.combinations[number].settings)
        if not self._kept:
            shutil.copytree(kept.parent / STORE, self._root / STORE, dirs_exist_ok=True)
        if kept not in self._kept:
            self._kept[kept] = shutil.copytree(kept, self._new_folder("kept"))
        return self._kept[kept]

    def _new_folder(self, kind: str) -> Path:
        earlier = len(list(self._root.glob(f"{kind}*")))
        return self._root / (f"{kind}-{earlier + 1}" if earlier else kind)

    def _carry_out(self, request: Mapping[str, Any], tell: Tell) -> Path:
        kind, number = request["kind"], request["combination"]
        if kind == "kept":
            return self._copy_of_kept(number)
        run = Run(
            kind=kind,
            folder=self._root,
            steps=request["steps"] or self._check.steps,
            mesh_folder=self._copy_of_kept(number)
            if request["is_of_kept"]
            else self._widened.get(number),
            is_alone=request["is_alone"],
            loss_scale=request["loss_scale"],
            direction=request["direction"],
            adapters=self._adapters,
        )
        if kind != "reference":
            self._launch(run, number, tell)
            if kind == "widened":
                self._widened[number] = run.folder
            return run.folder
        # Only by running does the reference show how many microbatches it takes.
        assert run.mesh_folder
        run.usage = usage_of(RecordedRun(run.mesh_folder))
        for _ in range(_MOST_REPLAYS):
            if not self._launch(run, number, tell):
                break
            seen = usage_of(RecordedRun(run.folder))
            if counts_of(seen, run.usage) == counts_of(run.usage, seen):
                break
            run.usage = seen
        return run.folder

    def _launch(self, run: Run, number: int, tell: Tell) -> bool:
        """Sets the run's `folder`, and returns whether all ranks have finished."""
        check, combination = self._check, self._check.combinations[number]
        run.folder = self._new_folder(run.kind)
        run.folder.mkdir()
        train, mesh = combination.train, combination.mesh
        if run.kind == "reference":
            train, mesh = check.reference, mesh.of_one_rank()
        options = RecordOptions(values=False, races=run.kind == "written", watching=run)
        job = Job(
            framework=torch_for(train.code() if isinstance(train, Script) else ""),
            mesh=mesh,
            backend="gloo",
            pickled_task=pickled((train, options)),
            record=run.folder,
            scratch=Path(tempfile.mkdtemp(prefix=run.kind, dir=self._scratch)),
            timeout=check.timeout,
            port=loopback.free_port(),
            is_script=isinstance(train, Script),
            isolates_files=True,
            store=self._root / STORE,
            gpu_count=combination.mesh.rank_count,
        )
        start, words = _STAGES[run.kind]

        def show(steps: Mapping[int, int]) -> None:
            done = min(steps.values(), default=0)
            share = min(done / (run.steps or done + 20), 1)
            title = " ".join([check.label, *map("=".join, combination.settings.items())])
            progress = (number + start + 0.3 * share) / len(check.combinations)
            tell(progress=progress, label=f"{title} {words}: step {done}")

        ranks = range(mesh.rank_count)
        show({})
        servers = self._libraries.servers_for(job) if self._libraries else None
        job = servers.begin_run(job) if servers else job
        outcomes = run_ranks(
            job,
            ranks,
            is_stuck=lambda: trace(run.folder).status == "fail",
            on_progress=show,
            start=servers.start if servers else start_process,
        )
        for rank in ranks:
            if (output := job.output_path(rank)).exists():
                if check.shows_output and run.kind == "written":
                    lines = output.read_text(errors="replace").splitlines()
                    print(*(f"[rank {rank}] {line}" for line in lines), sep="\n", file=sys.stderr)
                output.rename(run.folder / f"output-{rank}.txt")
        return sum(outcome.stop is None for outcome in outcomes.values()) == len(ranks)
