"""What to tell the user about a rank that has raised an exception, or has died."""

from __future__ import annotations

import dataclasses
import re
import signal

from shardcheck._launch.job import Job
from shardcheck._launch.output import output_tail
from shardcheck._launch.resources import TOO_LARGE
from shardcheck._record.stop import Stop

DENIED = re.compile(r"Permission denied|os error 13|readonly database")
NOT_KEPT_APART = (
    "A write that cannot be kept apart from your files is refused, and none of them has changed. "
    "Make that write before the check, or from Python, or under $TMPDIR"
)

_OUT_OF_ROOM = re.compile(
    r"MemoryError|can't allocate memory|Cannot allocate memory|bad_alloc|No space left on device"
)
_LARGE_FILE = re.compile(r"Bad file descriptor|destination is read-only|array is read-only")


def stop_for_exception(error: BaseException, job: Job, rank: int) -> Stop:
    stop = Stop.of_exception(error)
    details = stop.message.rstrip() + output_tail(job.output_path(rank))
    said = f"{type(error).__name__}: {error}"
    if _OUT_OF_ROOM.search(said):
        return Stop(
            "unsupported", f"the code is too large for this machine: {TOO_LARGE}\n{details}"
        )
    # Python's own writes go through the view, so its PermissionError is the user's own affair.
    if job.isolates_files and DENIED.search(said) and not getattr(error, "filename", None):
        return Stop("unsupported", f"a library is denied a file. {NOT_KEPT_APART}\n{details}")
    if job.isolates_files and _LARGE_FILE.search(said):
        limit = "a file of yours of over 256 MiB can be read and replaced, but not changed in place"
        return Stop("unsupported", f"a write has failed, perhaps because {limit}\n{details}")
    if isinstance(error, EOFError) and "reading a line" in said:
        details += "\nThe standard input is empty: give the answer as an argument instead."
    return dataclasses.replace(stop, message=details)


def stop_for_death(status: int | None, job: Job, rank: int) -> Stop:
    message = f"with status {status}"
    if status and status < 0:
        message += f" ({signal.strsignal(-status)})"
    if status == -signal.SIGKILL:
        message += f". If the kernel killed it for its memory, {TOO_LARGE}"
    return Stop("died", message + output_tail(job.output_path(rank)))


def stop_for_idle_script(left_at: str | None, job: Job, rank: int) -> Stop:
    """A script that finds no data, or prints its `--help`, ends well and has trained nothing."""
    how = f"exits at {left_at}" if left_at else "ends"
    return Stop(
        "unsupported",
        f"the script {how} with no call and no step, so there is nothing to check. Give it the "
        f"arguments and files that it needs to train.{output_tail(job.output_path(rank))}",
    )
