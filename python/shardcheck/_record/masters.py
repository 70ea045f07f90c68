"""Finding the param that each master weight stands for.

In mixed precision, the optimizer often updates copies of the params, the master weights, and the
training loop copies them back. Nothing links a copy to its param but that they have equal values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardcheck._record.adapter import Piece

# How far rounding to a type, in either direction, may move a number: by a share of the number,
# and by the type's smallest step.
_ROUNDING = {
    "float32": (2.0**-23, 2.0**-149),
    "float16": (2.0**-10, 2.0**-24),
    "bfloat16": (2.0**-7, 2.0**-133),
}
# Rounding to bfloat16 turns a gradient by far less than this, and unrelated ones differ by more.
_LEAST_COSINE = 0.999
_LEAST_ELEMENTS = 4  # Shorter gradients too often point the same way by chance.


@dataclass
class Weight:
    """A param or a master weight, on one rank."""

    values: Piece
    gradient: Piece | None = None


def is_copy(first: Piece, second: Piece) -> bool:
    """Whether the two are equal but for rounding to the narrower of their types."""
    if first.values.shape != second.values.shape:
        return False
    roundings = [_ROUNDING.get(piece.dtype, (0.0, 0.0)) for piece in (first, second)]
    rtol, atol = map(max, zip(*roundings, strict=True))
    return bool(np.allclose(first.values, second.values, rtol, atol, equal_nan=True))


def match_masters(masters: Sequence[Weight], params: Sequence[Weight]) -> dict[int, int]:
    """The index of the param for the index of each master that can be matched.

    Params may start equal, as the weights of norms do. A master then belongs to the one whose
    gradient points the same way as its own. Failing that, equally many masters and params are
    paired in their order; any others stay unmatched.
    """
    options = {
        index: [at for at, param in enumerate(params) if is_copy(master.values, param.values)]
        for index, master in enumerate(masters)
    }
    matches: dict[int, int] = {}

    def pair_in_order(choices: dict[int, list[int]]) -> None:
        rivals: dict[tuple[int, ...], list[int]] = {}
        taken = set(matches.values())
        for index, places in choices.items():
            if index not in matches:
                rivals.setdefault(tuple(at for at in places if at not in taken), []).append(index)
        for free, indices in rivals.items():
            if len(free) == len(indices) and taken.isdisjoint(free):
                matches.update(zip(indices, free, strict=True))
                taken.update(free)

    pair_in_order(
        {
            index: [at for at in places if _are_parallel(masters[index], params[at])]
            for index, places in options.items()
        }
    )
    pair_in_order(options)
    return matches


def _are_parallel(master: Weight, param: Weight) -> bool:
    """The loop may have scaled the gradient on its way to the master, to average or clip it."""
    if not master.gradient or not param.gradient:
        return False
    first, second = (one.values.astype(np.float64) for one in (master.gradient, param.gradient))
    if first.shape != second.shape or first.size < _LEAST_ELEMENTS:
        return False
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        return False
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(np.vdot(first, second) > _LEAST_COSINE * lengths)
