"""What the user says about tensors, by name: how to rename, place and skip them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from shardcheck._core.mesh import Mesh
from shardcheck._core.placement import Placement, check_placement

Place = Mapping[str, Placement]
Rename = Mapping[str, str] | Callable[[str], str]


def matches(pattern: str, name: str) -> bool:
    """As in a spec, `*` matches within one dotted part of a name, and `**` across parts."""
    # No wildcard passes a bracket, so `**.bias` and `**` match params and not `grad(...)`.
    wildcards = {"*": r"[^.(]*", "**": r"[^(]*"}
    parts = re.split(r"(\*\*?)", pattern)
    return bool(re.fullmatch("".join(wildcards.get(p) or re.escape(p) for p in parts), name))


@dataclass(kw_only=True)
class Naming:
    """`place` and `skip` go by the names that `rename` gives. A gradient follows its param."""

    place: Place = field(default_factory=dict)
    skip: Sequence[str] = ()
    rename: Rename = field(default_factory=dict)
    used_patterns: set[str] = field(default_factory=set)  # So that a misspelt one is found.

    def check(self, mesh: Mesh) -> None:
        if isinstance(self.skip, str):
            raise TypeError(f"`skip` is a list of patterns: write [{self.skip!r}]")
        for pattern, placement in self.place.items():
            check_placement(placement, mesh, f"`{pattern}`")

    def renamed(self, name: str) -> str:
        if callable(self.rename):
            return self.rename(name)
        for pattern, replacement in self.rename.items():
            name = re.sub(pattern, replacement, name)
        return name

    def _matching(self, patterns: Sequence[str], name: str) -> list[str]:
        names = [name[len("grad(") : -1], name] if name.startswith("grad(") else [name]
        found = [pattern for own in names for pattern in patterns if matches(pattern, own)]
        self.used_patterns.update(found)
        return found

    def skips(self, name: str) -> bool:
        return bool(self._matching(self.skip, name))

    def placement(self, name: str) -> dict[str, str]:
        """On each axis, the last pattern that names it wins."""
        patterns = self._matching(list(self.place), name)
        return {axis: how for pattern in patterns for axis, how in self.place[pattern].items()}
