"""Why a rank did not finish, as the last line of its record."""

from __future__ import annotations

import dataclasses
import json
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shardcheck._core.mesh import Mesh
from shardcheck._record.files import events_path
from shardcheck._record.writer import RankWriter


@dataclass(frozen=True)
class Stop:
    """The fields of a `stop` event, which docs/records.md describes."""

    how: Literal["raised", "died", "unsupported", "timed_out"]
    message: str
    lost_peer: bool = False

    @classmethod
    def of_exception(cls, error: BaseException) -> Stop:
        # gloo raises a plain RuntimeError when a peer has gone, so only its text tells.
        from_transport = any(word in str(error).lower() for word in ("gloo", "nccl"))
        return cls("raised", "".join(traceback.format_exception(error)), lost_peer=from_transport)


def record_stop(stop: Stop, folder: Path, rank: int, mesh: Mesh, *, is_partial: bool) -> None:
    """End the record of a rank that writes no more. It may have stopped before it began one."""
    path = events_path(folder, rank)
    if not path.exists() or not path.stat().st_size:
        RankWriter(folder, rank, mesh, is_partial=is_partial).close(is_complete=False)
    with path.open("r+b") as file:
        # A rank that is killed may leave half a line, and one may fail after its `end`.
        lines = [line for line in file if line.endswith(b"\n")]
        last = json.loads(lines[-1]).get("event")
        if last == "stop":  # The rank had abandoned its record before.
            return
        if last == "end":
            lines.pop()
        file.seek(sum(map(len, lines)))
        file.truncate()
        file.write(json.dumps({"event": "stop", **dataclasses.asdict(stop)}).encode() + b"\n")
