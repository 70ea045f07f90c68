"""What a rank could not record, so that its record must not be taken for a pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

_MOST_NAMES = 3


@dataclass(frozen=True)
class Omission:
    what: str
    why: str

    def __str__(self) -> str:
        return f"could not record {self.what}: {self.why}"


class Omissions(list[Omission]):
    def add(self, what: str, why: str) -> None:
        """Every step may leave out the same thing, which is listed once."""
        if (omission := Omission(what, why)) not in self:
            self.append(omission)


def gradients_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"the gradients of {', '.join(names[:_MOST_NAMES])}{more}"
