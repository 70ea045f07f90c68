"""Checking an unchanged torchrun script. The program leads, and asks for each run that it needs."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from shardcheck._api.frameworks import TORCH
from shardcheck._api.preparation import require_installed
from shardcheck._api.script_runs import ScriptCheck, ScriptRuns, require_ours
from shardcheck._core.mesh import Mesh, MeshShape
from shardcheck._core.program import PathLike, find_program, report_of
from shardcheck._core.report import Report
from shardcheck._launch.scratch import scratch_folder
from shardcheck._launch.script import Script

DEFAULT_STEPS = 20


def run_check(check: ScriptCheck, flags: Sequence[str], output: IO[bytes] | None = None) -> int:
    """The program's exit status. `flags` ask for reports, and `output` takes its words."""
    require_installed(TORCH)
    if check.out:
        require_ours(check.out)
    script = check.script
    if not script.is_module and not Path(script.target).is_file():
        raise FileNotFoundError(f"there is no script {script.target}")
    (requests, their_requests), (their_answers, answers) = os.pipe(), os.pipe()
    command = [
        str(find_program()),
        "script-verdict",
        f"--label={script}",
        f"--requests=/dev/fd/{their_requests}",
        f"--answers=/dev/fd/{their_answers}",
        *([] if script.is_module else [f"--input={script.target}"]),
        *(f"--allow={cause}" for cause in check.allow),
        *(["--strict"] if check.strict else []),
        *flags,
    ]
    theirs = their_requests, their_answers
    with (
        scratch_folder() as scratch,
        subprocess.Popen(command, pass_fds=theirs, stdout=output, stderr=output) as program,
        open(requests) as asked,
        open(answers, "w", buffering=1) as told,
    ):
        for descriptor in theirs:
            os.close(descriptor)
        runs = ScriptRuns(check, scratch)
        for line in asked:
            runs.answer(json.loads(line), lambda **fields: print(json.dumps(fields), file=told))
        program.wait()
        if any(scratch.glob("runs/written")):
            runs.keep()
    return program.returncode


def verify_script(
    script: PathLike,
    world: MeshShape,
    args: Sequence[str] = (),
    *,
    module: bool = False,
    reference_args: Sequence[str] | None = None,
    steps: int = DEFAULT_STEPS,
    allow: Sequence[str] = (),
    strict: bool = False,
    out: PathLike | None = None,
    timeout: float = 120,
) -> Report:
    """Do what `shardcheck verify --world WORLD SCRIPT ARGS` does, with the same options.

    With `module`, `script` is the name that `python -m` takes. `world` may be a mesh.

    Raises CheckFailed, Inconclusive or RankError unless the check passes.
    """
    __tracebackhide__ = True
    for name, words in (("args", args), ("reference_args", reference_args), ("allow", allow)):
        if isinstance(words, str):
            raise TypeError(f"`{name}` is a list of words: write {words.split()!r}")
    if steps < 0:
        raise ValueError(f"`steps` cannot be negative, and is {steps}")
    if out is not None and not os.fspath(out):
        raise ValueError("`out` is empty")
    on_one_rank = args if reference_args is None else reference_args
    check = ScriptCheck(
        script=Script(os.fspath(script), list(args), module),
        mesh=Mesh(world),
        reference=Script(os.fspath(script), list(on_one_rank), module),
        steps=steps or None,
        timeout=timeout,
        allow=allow,
        strict=strict,
        out=Path(out).absolute() if out else None,
    )
    with scratch_folder() as scratch, (scratch / "words").open("w+b") as words_file:
        status = run_check(check, ["--json", str(scratch / "report.json")], words_file)
        text = (scratch / "words").read_text(errors="replace")
        body = (scratch / "report.json").read_text() if status >= 0 else ""
    return report_of(body, text, status).require_pass()
