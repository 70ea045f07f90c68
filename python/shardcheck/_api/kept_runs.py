"""The folder of a check's runs, which `--out` keeps and `--against` reads."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shardcheck._script.values import STORE

_INDEX = "shardcheck-runs.json"
_FORMAT = "shardcheck runs"
_VERSION = 1
_RUN = re.compile(r"(written|widened|reference|nudged|kept)(-\d+)?")


def write_index(root: Path, widened: Sequence[Mapping[str, Any]]) -> None:
    """`widened` has the `folder` and the settings, as `set`, of each widened run."""
    index = {"format": _FORMAT, "version": _VERSION, "widened": widened}
    (root / _INDEX).write_text(json.dumps(index, indent=1) + "\n")


def kept_run(folder: Path, settings: Mapping[str, object]) -> Path:
    """The widened run with those settings, or else the first."""
    path = folder / _INDEX
    if not path.is_file():
        raise FileNotFoundError(f"{folder} holds no runs: make them with `--out {folder}`")
    try:
        index = json.loads(path.read_text())
        version = index["version"]
        listed = index["widened"] if version == _VERSION else []
        runs = [(one["set"], Path(one["folder"]).name) for one in listed]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    if version != _VERSION:
        raise ValueError(f"{path} has version {version}, and this release reads {_VERSION}")
    if not runs:
        raise ValueError(f"the check in {folder} did not get as far as a run in float64")
    return folder / next((name for own, name in runs if own == settings), runs[0][1])


def keep(root: Path, out: Path) -> None:
    require_ours(out)
    # The old runs go only once the new ones lie whole beside them.
    with tempfile.TemporaryDirectory(prefix=f"{out.name}.", dir=out.parent) as beside:
        new = Path(shutil.move(root, beside))
        if out.exists():
            out.rename(Path(beside) / "old")
        new.rename(out)


def require_ours(out: Path) -> None:
    """Raise unless `out` is new, is empty, or holds nothing but what an earlier check has kept."""
    if not out.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {out.parent}")
    names = {one.name for one in out.iterdir()} if out.exists() else set()
    if names and (_INDEX not in names or not all(map(_RUN.fullmatch, names - {_INDEX, STORE}))):
        raise FileExistsError(
            f"{out} holds files that no check has put there, so it is left alone: "
            "choose a new or an empty folder"
        )
