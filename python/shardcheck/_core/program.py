"""Finding and running the `shardcheck` program."""

from __future__ import annotations

import dataclasses
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from shardcheck._core.report import Finding, Report

PathLike = str | os.PathLike[str]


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


def _run(*arguments: PathLike) -> Report:
    command = [find_program(), arguments[0], "--json", "-", *arguments[1:]]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if not done.stdout:
        raise RuntimeError(f"shardcheck ended with status {done.returncode}: {done.stderr}")
    result = json.loads(done.stdout)["results"][0]
    keys = [field.name for field in dataclasses.fields(Finding)]
    return Report(
        result["status"],
        done.stderr.rstrip(),
        tuple(Finding(**{key: found[key] for key in keys}) for found in result["findings"]),
        tuple(name for name, tensor in result["tensors"].items() if tensor["error"] is not None),
    )


def _settings(settings: Mapping[str, object] | None) -> list[str]:
    return [
        f"--set={key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in (settings or {}).items()
    ]


def trace(
    *paths: PathLike, spec: PathLike | None = None, settings: Mapping[str, object] | None = None
) -> Report:
    """Run `shardcheck trace` on a record, or on dumps and logs. `settings` are its `--set`."""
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
    bounds = {"atol": atol, "rtol": rtol}
    options = [f"--{name}={bound}" for name, bound in bounds.items() if bound is not None]
    return _run("compare", *options, *_settings(settings), "--", standard, other)
