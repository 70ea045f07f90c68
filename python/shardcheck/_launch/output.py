"""A rank's standard streams: nothing to read, and one file for all that it prints."""

from __future__ import annotations

import faulthandler
import io
import os
import sys
import textwrap
from pathlib import Path

_TAIL_BYTES = 2000
_TAIL_LINES = 20


def redirect_streams(output: Path) -> None:
    """As under torchrun, nothing is buffered, so a rank that is killed has lost no output."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    start_output(output)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.FileIO(stream, "w", closefd=False), "utf-8", "backslashreplace", write_through=True
        )
        for stream in (1, 2)
    )
    os.environ["PYTHONUNBUFFERED"] = "1"
    faulthandler.enable(2, all_threads=False)


def start_output(output: Path, beginning: bytes = b"") -> None:
    file = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
    os.write(file, beginning)
    for stream in (1, 2):
        os.dup2(file, stream)


def output_tail(output: Path) -> str:
    """The last lines, as a paragraph to add to a message. It is empty if there are none."""
    if not output.exists():
        return ""
    with output.open("rb") as file:
        file.seek(max(output.stat().st_size - _TAIL_BYTES, 0))
        text = file.read(_TAIL_BYTES).decode(errors="replace")
    # A progress bar writes over its line.
    lines = [line.rstrip().rpartition("\r")[2] for line in text.split("\n") if line.strip()]
    tail = textwrap.indent("\n".join(lines[-_TAIL_LINES:]), "  ")
    return f"\nIts output ends with:\n{tail}" if tail else ""
