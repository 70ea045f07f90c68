"""Checking an unchanged torchrun script. The program leads, and asks for each run that it needs."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from shardcheck._api.frameworks import TORCH
from shardcheck._api.kept_runs import kept_run, require_ours
from shardcheck._api.preparation import require_installed
from shardcheck._api.script_runs import ScriptCheck, ScriptRuns
from shardcheck._api.sweep import Variations, combinations
from shardcheck._core.mesh import Mesh, MeshShape
from shardcheck._core.program import PathLike, find_program, refuse_empty_paths, report_of
from shardcheck._core.report import Report
from shardcheck._launch.scratch import scratch_folder
from shardcheck._launch.script import Script

DEFAULT_STEPS = 20


def run_check(check: ScriptCheck, flags: Sequence[str], output: IO[bytes] | None = None) -> int:
    """The program's exit status. `flags` ask for reports, and `output` takes its words."""
    require_installed(TORCH)
    if check.out:
        require_ours(check.out)
    if check.against:
        kept_run(check.against, {})
    script = check.reference
    files = [script.target] if isinstance(script, Script) and not script.is_module else []
    if files and not Path(files[0]).is_file():
        raise FileNotFoundError(f"there is no script {files[0]}")
    (requests, their_requests), (their_answers, answers) = os.pipe(), os.pipe()
    command = [
        str(find_program()),
        "script-verdict",
        f"--label={check.label}",
        f"--requests=/dev/fd/{their_requests}",
        f"--answers=/dev/fd/{their_answers}",
        *(f"--input={file}" for file in files),
        *(["--has-kept"] if check.against else []),
        *(f"--allow={cause}" for cause in check.allow),
        *(["--strict"] if check.strict else []),
        *flags,
    ]
    theirs = their_requests, their_answers
    with (
        scratch_folder() as scratch,
        contextlib.closing(ScriptRuns(check, scratch)) as runs,
        subprocess.Popen(command, pass_fds=theirs, stdout=output, stderr=output) as program,
        open(requests) as asked,
        open(answers, "w", buffering=1) as told,
    ):
        for descriptor in theirs:
            os.close(descriptor)
        settings = [list(one.settings.items()) for one in check.combinations]
        # The program may have left already, having refused the name of a report.
        with contextlib.suppress(BrokenPipeError):
            os.write(answers, json.dumps({"combinations": settings}).encode() + b"\n")
        for line in asked:
            runs.answer(json.loads(line), lambda **fields: print(json.dumps(fields), file=told))
        program.wait()
        runs.keep()
    return program.returncode


def verify_script(
    script: PathLike,
    world: MeshShape | Sequence[int],
    args: Sequence[str] = (),
    *,
    module: bool = False,
    reference_args: Sequence[str] | None = None,
    steps: int = DEFAULT_STEPS,
    allow: Sequence[str] = (),
    strict: bool = False,
    vary: Variations | None = None,
    out: PathLike | None = None,
    against: PathLike | None = None,
    timeout: float = 120,
) -> Report:
    """Do what `shardcheck verify --world WORLD SCRIPT ARGS` does, with the same options.

    With `module`, `script` is the name that `python -m` takes. `world` may be a mesh, or a list of
    sizes. `vary` gives each flag its values: None leaves it out, and True gives the flag alone. The
    findings of a sweep's report are those of the first combination that has the sweep's status.

    Raises CheckFailed, Inconclusive or RankError unless the check passes.
    """
    __tracebackhide__ = True
    for name, words in (("args", args), ("reference_args", reference_args), ("allow", allow)):
        if isinstance(words, str):
            raise TypeError(f"`{name}` is a list of words: write {words.split()!r}")
    if steps < 0:
        raise ValueError(f"`steps` cannot be negative, and is {steps}")
    refuse_empty_paths(out=out, against=against)
    meshes = [Mesh(one) for one in world] if isinstance(world, Sequence) else [Mesh(world)]
    if not meshes:
        raise ValueError("`world` is empty")
    on_one_rank = args if reference_args is None else reference_args
    check = ScriptCheck(
        label=os.fspath(script),
        combinations=combinations(
            Script(os.fspath(script), list(args), module), meshes, vary or {}
        ),
        reference=Script(os.fspath(script), list(on_one_rank), module),
        steps=steps or None,
        timeout=timeout,
        allow=allow,
        strict=strict,
        out=Path(out).absolute() if out else None,
        against=Path(against).absolute() if against else None,
    )
    return report_on(check).require_pass()


def report_on(check: ScriptCheck) -> Report:
    __tracebackhide__ = True
    with scratch_folder() as scratch, (scratch / "words").open("w+b") as words_file:
        status = run_check(check, ["--json", str(scratch / "report.json")], words_file)
        text = (scratch / "words").read_text(errors="replace")
        body = (scratch / "report.json").read_text() if status >= 0 else ""
    return report_of(body, text, status)
