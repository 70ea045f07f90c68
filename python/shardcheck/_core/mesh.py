"""Named axes, over which ranks are numbered row-major."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

MeshShape = int | Mapping[str, int]


class Mesh:
    """On {"dp": 2, "tp": 2}, ranks 0 and 1 are a tp group, and ranks 0 and 2 a dp group."""

    def __init__(self, shape: MeshShape) -> None:
        self.sizes = dict(shape) if isinstance(shape, Mapping) else {"world": shape}
        if not self.sizes or not all(type(n) is int and n > 0 for n in self.sizes.values()):
            raise ValueError(
                f'a mesh is a number of ranks, or sizes such as {{"dp": 2, "tp": 4}}, not {shape!r}'
            )
        self.rank_count = math.prod(self.sizes.values())

    def of_one_rank(self) -> Mesh:
        """The same axes, each of size 1."""
        return Mesh(dict.fromkeys(self.sizes, 1))

    def _stride(self, axis: str) -> int:
        sizes = list(self.sizes.values())
        return math.prod(sizes[list(self.sizes).index(axis) + 1 :])

    def coordinate(self, rank: int, axis: str) -> int:
        return rank // self._stride(axis) % self.sizes[axis]

    def _group(self, rank: int, axes: Sequence[str]) -> list[int]:
        first = rank - sum(self.coordinate(rank, axis) * self._stride(axis) for axis in axes)
        offsets = [range(0, self.sizes[a] * self._stride(a), self._stride(a)) for a in axes]
        return [first + sum(offset) for offset in itertools.product(*offsets)]

    def axes_of(self, ranks: Sequence[int]) -> list[str] | None:
        """The axes, slowest first, whose group is `ranks` in that order; None if there are none."""
        changes_at = {}
        for axis in self.sizes:
            first = self.coordinate(ranks[0], axis)
            for index, rank in enumerate(ranks):
                if self.coordinate(rank, axis) != first:
                    changes_at[axis] = index
                    break
        axes = sorted(changes_at, key=lambda axis: -changes_at[axis])
        return axes if self._group(ranks[0], axes) == list(ranks) else None
