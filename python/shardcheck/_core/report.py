"""The program's verdict on a check."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from shardcheck._core.errors import CheckFailed, Inconclusive

Status = Literal["pass", "fail", "error", "inconclusive"]


@dataclass(frozen=True)
class Finding:
    """Something wrong. The fields are those of the JSON report; None where one does not apply."""

    kind: str
    message: str
    tensor: str | None = None
    step: int | None = None
    axis: str | None = None
    factor: float | str | None = None
    ranks: list[int] | None = None
    file: str | None = None
    line: int | None = None
    fix: str | None = None
    cause: str | None = None
    hosts: list[str] | None = None
    action: str | None = None


@dataclass(frozen=True)
class Report:
    """`findings[0]` is the cause. `compared` names the tensors whose values were compared."""

    status: Status
    text: str
    findings: tuple[Finding, ...] = ()
    compared: tuple[str, ...] = ()
    warnings: tuple[Finding, ...] = ()

    def __str__(self) -> str:
        return self.text

    def with_notes(self, notes: Iterable[str]) -> Report:
        verdict, _, rest = self.text.partition("\n")
        lines = [
            textwrap.fill(f"note: {note}", 100, initial_indent="  ", subsequent_indent="  ")
            for note in notes
        ]
        return dataclasses.replace(self, text="\n".join([verdict, *lines, rest]).rstrip())

    def require_pass(self) -> Report:
        """Return the report if it is a pass, and else raise it."""
        __tracebackhide__ = True
        if self.status == "fail":
            raise CheckFailed(self)
        if self.status == "inconclusive":
            raise Inconclusive(self.text)
        if self.status == "error":
            raise ValueError(self.text)
        return self
