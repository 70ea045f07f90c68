"""Finding and running the `shardcheck` program."""

from __future__ import annotations

import dataclasses
import importlib.util
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from shardcheck._core.errors import Inconclusive, RankError
from shardcheck._core.report import Finding, Report

PathLike = str | os.PathLike[str]


def refuse_empty_paths(**paths: PathLike | None) -> None:
    """An unset variable often gives "". To take that for None would drop a check with no word."""
    for name, path in paths.items():
        if path is not None and not os.fspath(path):
            raise ValueError(f"`{name}` is empty, and so names no file or folder")


def find_program() -> Path:
    """The program that $SHARDCHECK_PROGRAM names, else the wheel's, else a checkout's build."""
    package = Path(__file__).parents[1]
    named = os.environ.get("SHARDCHECK_PROGRAM")
    places = [package / "bin" / "shardcheck", package.parents[1] / "build" / "shardcheck"]
    for place in [Path(named)] if named else places:
        if place.is_file():
            return place
    raise FileNotFoundError(
        f"there is no shardcheck program at {named or places[0]}: "
        "install the wheel, or build the program and set SHARDCHECK_PROGRAM to its path"
    )


def program_environment() -> dict[str, str]:
    """Ours, in which the CUDA module also finds the libraries of NVIDIA's own wheels."""
    nvidia = importlib.util.find_spec("nvidia")
    packages = nvidia.submodule_search_locations if nvidia else None
    folders = [Path(one, part, "lib") for one in packages or [] for part in ("cu13", "nccl")]
    found = [str(folder) for folder in folders if folder.is_dir()]
    if not found:
        return dict(os.environ)
    # The user's come first, so that a cluster's own NCCL can be chosen.
    paths = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *found])
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(paths)}


def _run(*arguments: PathLike) -> Report:
    __tracebackhide__ = True
    command = [find_program(), arguments[0], "--json", "-", *arguments[1:]]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return report_of(done.stdout, done.stderr, done.returncode)


def report_of(body: str, text: str, status: int) -> Report:
    """From the program's JSON report, its words for people, and its exit status."""
    __tracebackhide__ = True
    if not body:
        raise RuntimeError(f"shardcheck ended with status {status}: {text}")
    report = json.loads(body)
    result = next(one for one in report["results"] if one["status"] == report["status"])
    if "rank" in (error := result["error"] or {}):
        raise (RankError if result["status"] == "error" else Inconclusive)(error["message"])
    keys = [field.name for field in dataclasses.fields(Finding)]

    def findings(field: str) -> tuple[Finding, ...]:
        return tuple(
            Finding(**{key: one.get(key) for key in keys}) for one in result.get(field, [])
        )

    compared = tuple(name for name, one in result["tensors"].items() if one["error"] is not None)
    return Report(
        result["status"], text.rstrip(), findings("findings"), compared, findings("warnings")
    )


def _settings(settings: Mapping[str, object] | None) -> list[str]:
    return [
        f"--set={key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in (settings or {}).items()
    ]


def _flags(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def trace(
    *paths: PathLike, spec: PathLike | None = None, settings: Mapping[str, object] | None = None
) -> Report:
    """Run `shardcheck trace` on a record, or on dumps and logs. `settings` are its `--set`."""
    refuse_empty_paths(spec=spec)
    for path in paths:
        refuse_empty_paths(paths=path)
    return _run("trace", *(["--spec", spec] if spec else []), *_settings(settings), "--", *paths)


def compare(
    standard: PathLike,
    other: PathLike,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    settings: Mapping[str, object] | None = None,
) -> Report:
    """Run `shardcheck compare`, which holds `other` against a record, tensor file or spec."""
    refuse_empty_paths(standard=standard, other=other)
    return _run(
        "compare", *_flags(atol=atol, rtol=rtol), *_settings(settings), "--", standard, other
    )


def verdict(
    record: Path,
    label: str,
    *,
    reference: Path | None = None,
    against: PathLike | None = None,
    habits: Path | None = None,
    skips_tensors: bool = False,
    settings: Mapping[str, object] | None = None,
    atol: float | None = None,
    rtol: float | None = None,
) -> Report:
    """The program's verdict on a job that we have launched, which its report calls `label`.

    If that is the early end of a rank, it is raised as RankError or Inconclusive.
    """
    __tracebackhide__ = True
    flags = _flags(
        label=label, reference=reference, against=against, habits=habits, atol=atol, rtol=rtol
    )
    flags += ["--skips-tensors"] if skips_tensors else []
    return _run("verdict", *flags, *_settings(settings), "--", record)
