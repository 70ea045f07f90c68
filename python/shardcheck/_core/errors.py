"""The exceptions by which a check says that it has not passed."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardcheck._core.report import Report


class ShardcheckError(Exception):
    """A check has not passed. Bad arguments raise Python's own exceptions, such as ValueError."""


class CheckFailed(ShardcheckError, AssertionError):
    """A check has found a fault. The message is the report."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


class Inconclusive(ShardcheckError, RuntimeError):
    """Nothing wrong was found, but the check could not be made."""


class RankError(ShardcheckError, RuntimeError):
    """The code under test raised an exception, or its process died."""
