"""Why a rank did not finish, as the last line of its record."""

from __future__ import annotations

import dataclasses
import dis
import json
import runpy
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shardcheck._core.mesh import Mesh
from shardcheck._record.files import events_path
from shardcheck._record.sites import is_platform_file, is_users_file
from shardcheck._record.writer import RankWriter

_OWN_PACKAGE = f"{Path(__file__).parents[1]}/"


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
        lost_peer = from_transport and not _is_raised_by_user(error)
        return cls("raised", _users_traceback(error), lost_peer=lost_peer)


def is_launching(file: str) -> bool:
    """Whether this code runs or records the user's, and so is of no use in a traceback."""
    return file.startswith((_OWN_PACKAGE, "<frozen runpy", "<frozen importlib", runpy.__file__))


def _users_traceback(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    chain = [summary]
    for one in chain:
        kept = [frame for frame in one.stack if not is_launching(frame.filename)]
        # With no other frame, the fault is ours, unless the script could not even be compiled.
        if kept or isinstance(error, SyntaxError):
            one.stack[:] = kept
        chain += filter(
            None, [one.__cause__, one.__context__, *(vars(one).get("exceptions") or [])]
        )
    return "".join(summary.format())


def is_deliberate(error: BaseException, *, counts_torch: bool) -> bool:
    """Whether an exit, a `raise` or an `assert` has ended the script, and not some slip."""
    file = _file_that_raises(error)
    return isinstance(error, SystemExit) or bool(
        file and (counts_torch or not is_platform_file(file))
    )


def _is_raised_by_user(error: BaseException) -> bool:
    """Such as `assert dist.is_nccl_available(), "needs NCCL"`, which has lost no peer."""
    file = _file_that_raises(error)
    return bool(file and is_users_file(file))


def _file_that_raises(error: BaseException) -> str | None:
    """None unless the error comes from a `raise` or an `assert`."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return None
    return last.tb_frame.f_code.co_filename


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
