"""Telling a record's files from the user's, so that only a record is ever replaced.

Checkpoints and logs are often named `rank-0.safetensors` and `rank-0.jsonl` too. The rule is the
one that the program's `--record` follows.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

FORMAT = "shardcheck record"

_RANK_FILE = re.compile(r"rank-(0|[1-9][0-9]*)\.(jsonl|safetensors)")
_LONGEST_HEADER = 100_000_000  # The limit that the safetensors format sets.


def events_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.jsonl"


def tensors_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.safetensors"


def rank_files(folder: Path) -> list[Path]:
    """Everything in `folder` that is named as a record's file is, whoever wrote it."""
    if not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if _RANK_FILE.fullmatch(path.name))


def read_events(path: Path) -> Iterator[dict[str, Any]]:
    """The lines of a `.jsonl` file. One that is no JSON object, such as a torn one, is empty."""
    with path.open("rb") as lines:
        yield from map(_json_object, lines)


def foreign_file_error(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} is not part of a record of shardcheck's, so it is left alone: "
        "choose another folder for the record, or move that file"
    )


def require_replaceable(folder: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise if a record in `folder` would replace a file of the user's, or one of `inputs`.

    An input is a file that the check reads, or the folder of a record that it reads.
    """
    needed = {file.resolve() for path in inputs for file in (path, *rank_files(path))}
    for path in rank_files(folder):
        if path.resolve() in needed:
            raise ValueError(f"{path} is an input, so it cannot be an output too")
        # In a running job, another rank may be replacing its old files at this moment, so a file
        # is refused only if it is still there, and still foreign on a second look.
        if not _is_ours(path) and os.path.lexists(path) and not _is_ours(path):
            raise foreign_file_error(path)


def clear_records(folders: Sequence[Path], inputs: Sequence[Path] = ()) -> None:
    """Make each folder ready for a new record. If any of them is refused, nothing is deleted."""
    for folder in folders:
        require_replaceable(folder, inputs)
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    for folder in folders:
        # In reverse, a rank's tensors go before the events that show them to be ours.
        for path in reversed(rank_files(folder)):
            path.unlink()


def _is_ours(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        return _holds_our_events(path) if path.suffix == ".jsonl" else _holds_our_tensors(path)
    except FileNotFoundError:
        return False


def _holds_our_events(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(_LONGEST_HEADER)
    # A rank that is killed as it starts leaves an empty file.
    return not header or _json_object(header).get("format") == FORMAT


def _holds_our_tensors(path: Path) -> bool:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = _json_object(file.read(length)) if length <= _LONGEST_HEADER else {}
    metadata = header.get("__metadata__")
    if isinstance(metadata, dict) and metadata.get("format") == FORMAT:
        return True
    # Other writers of records need not mark their tensors.
    events = path.with_suffix(".jsonl")
    return _is_ours(events) and any(one.get("event") == "tensor" for one in read_events(events))


def _json_object(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
