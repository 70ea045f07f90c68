"""Running a script in each of the ways that the program asks for."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcheck._api.frameworks import TORCH
from shardcheck._core.errors import Inconclusive
from shardcheck._core.mesh import Mesh
from shardcheck._core.program import trace
from shardcheck._launch import loopback
from shardcheck._launch.job import Job
from shardcheck._launch.pickling import pickled
from shardcheck._launch.processes import run_ranks
from shardcheck._launch.script import Script
from shardcheck._record.options import RecordOptions
from shardcheck._script.data_plan import counts_of, usage_of
from shardcheck._script.run import Run
from shardcheck._script.values import STORE, RecordedRun

_MARKER = "shardcheck-runs.json"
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

    script: Script
    mesh: Mesh
    reference: Script
    steps: int | None
    timeout: float
    allow: Sequence[str] = ()
    strict: bool = False
    out: Path | None = None
    shows_output: bool = False


class ScriptRuns:
    """Each run's record is a folder of `root`, and the tensors of all are in one store there."""

    def __init__(self, check: ScriptCheck, scratch: Path) -> None:
        self._check = check
        self._scratch = scratch
        self._root = scratch / "runs"
        self._widened: Path | None = None
        (self._root / STORE).mkdir(parents=True)
        (self._root / _MARKER).write_text(json.dumps({"format": "shardcheck runs", "version": 1}))

    def answer(self, request: Mapping[str, Any], tell: Tell) -> None:
        try:
            tell(folder=str(self._carry_out(request, tell)))
        except Inconclusive as reason:
            tell(unavailable=str(reason))
        except (OSError, subprocess.SubprocessError) as error:
            tell(unavailable=f"the script could not be run: {error}")

    def keep(self) -> None:
        if out := self._check.out:
            require_ours(out)
            # The old runs go only once the new ones lie whole beside them.
            with tempfile.TemporaryDirectory(prefix=f"{out.name}.", dir=out.parent) as beside:
                new = Path(shutil.move(self._root, beside))
                if out.exists():
                    out.rename(Path(beside) / "old")
                new.rename(out)

    def _carry_out(self, request: Mapping[str, Any], tell: Tell) -> Path:
        kind = request["kind"]
        run = Run(
            kind=kind,
            train=self._check.reference if kind == "reference" else self._check.script,
            folder=self._root,
            steps=request["steps"] or self._check.steps,
            mesh_folder=self._widened,
            is_alone=request["is_alone"],
            loss_scale=request["loss_scale"],
            direction=request["direction"],
        )
        if kind != "reference":
            self._launch(run, tell)
            if kind == "widened":
                self._widened = run.folder
            return run.folder
        # Only by running does the reference show how many microbatches it takes.
        assert self._widened
        run.usage = usage_of(RecordedRun(self._widened))
        for _ in range(_MOST_REPLAYS):
            if not self._launch(run, tell):
                break
            seen = usage_of(RecordedRun(run.folder))
            if counts_of(seen, run.usage) == counts_of(run.usage, seen):
                break
            run.usage = seen
        return run.folder

    def _launch(self, run: Run, tell: Tell) -> bool:
        """Sets the run's `folder`, and returns whether all ranks have finished."""
        check, earlier = self._check, len(list(self._root.glob(f"{run.kind}*")))
        run.folder = self._root / (f"{run.kind}-{earlier + 1}" if earlier else run.kind)
        run.folder.mkdir()
        mesh = check.mesh.of_one_rank() if run.kind == "reference" else check.mesh
        options = RecordOptions(values=False, races=run.kind == "written")
        job = Job(
            framework=TORCH,
            mesh=mesh,
            backend="gloo",
            pickled_task=pickled((run, options)),
            record=run.folder,
            scratch=Path(tempfile.mkdtemp(prefix=run.kind, dir=self._scratch)),
            timeout=check.timeout,
            port=loopback.free_port(),
            is_script=True,
            isolates_files=True,
            store=self._root / STORE,
            gpu_count=check.mesh.rank_count,
        )
        start, words = _STAGES[run.kind]

        def show(steps: Mapping[int, int]) -> None:
            done = min(steps.values(), default=0)
            share = min(done / (run.steps or done + 20), 1)
            tell(progress=start + 0.3 * share, label=f"{check.script} {words}: step {done}")

        ranks = range(mesh.rank_count)
        outcomes = run_ranks(job, ranks, lambda: trace(run.folder).status == "fail", show)
        for rank in ranks:
            if (output := job.output_path(rank)).exists():
                if check.shows_output and run.kind == "written":
                    lines = output.read_text(errors="replace").splitlines()
                    print(*(f"[rank {rank}] {line}" for line in lines), sep="\n", file=sys.stderr)
                output.rename(run.folder / f"output-{rank}.txt")
        return sum(outcome.stop is None for outcome in outcomes.values()) == len(ranks)


def require_ours(out: Path) -> None:
    """Raise unless `out` is new, is empty, or holds nothing but what an earlier check has kept."""
    if not out.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {out.parent}")
    names = {one.name for one in out.iterdir()} if out.exists() else set()
    kinds = {name.partition("-")[0] for name in names - {_MARKER, STORE}}
    if names and (_MARKER not in names or not kinds <= _STAGES.keys()):
        raise FileExistsError(
            f"{out} holds files that no check has put there, so it is left alone: "
            "choose a new or an empty folder"
        )
