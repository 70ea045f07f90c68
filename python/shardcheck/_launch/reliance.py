"""How far the ranks of a capture have relied on what was made up for them."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from pathlib import Path


class Degree(enum.IntEnum):
    CALLED = 1  # A call returned with no other rank there, so it has waited for nothing.
    READ = 2  # Python has read a made-up number, if only to print it.
    TESTED = 3  # A size or a branch may come from a model's data, such as its loss.
    STEERED = 4  # One comes from a count, a flag or an object that another rank should have sent.


@dataclass(frozen=True)
class Reliance:
    degree: Degree
    where: str  # The user's `file:line`, and what happens there.

    def save(self, folder: Path, rank: int) -> None:
        """At once, as the rank may go on to hang."""
        unfinished = folder / f"reliance-{rank}"
        unfinished.write_text(self.where)
        unfinished.replace(folder / f"reliance-{rank}.{self.degree.value}")


def greatest_reliance(folder: Path) -> Reliance | None:
    """That of the lowest rank, among those that relied most."""
    for degree in reversed(Degree):
        if paths := list(folder.glob(f"reliance-*.{degree.value}")):
            first = min(paths, key=lambda path: int(path.stem.removeprefix("reliance-")))
            return Reliance(degree, first.read_text())
    return None
