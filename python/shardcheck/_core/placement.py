"""How a tensor is spread over a mesh, written as in docs/placement.md."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardcheck._core.mesh import Mesh

Array = np.ndarray[Any, Any]
Placement = Mapping[str, str]  # By axis, such as {"dp": "replicate", "tp": "shard(0)"}.

_SYNTAX = re.compile(
    r"replicate|partial(\((sum|avg|max|min)\))?|(shard|zigzag)\(-?\d+\)|strided\(-?\d+, *\d+\)"
)


def check_placement(placement: Placement, mesh: Mesh, owner: str) -> None:
    """Refuse a placement that is misspelt or names an unknown axis. `owner` is for the message."""
    if not isinstance(placement, Mapping):
        raise TypeError(f'the placement of {owner} must be a map such as {{"tp": "shard(0)"}}')
    for axis, text in placement.items():
        if axis not in mesh.sizes:
            raise ValueError(f"{owner} is placed on `{axis}`, but the axes are {list(mesh.sizes)}")
        if not isinstance(text, str) or not _SYNTAX.fullmatch(text):
            raise ValueError(
                f"{owner} is placed as {text!r}: write replicate, shard(DIM), partial(OP), "
                "strided(DIM, BLOCKS) or zigzag(DIM)"
            )


def local_values(whole: Array, placement: Placement, mesh: Mesh, rank: int) -> Array:
    """What `rank` holds of `whole`. The axes cut in the order in which `placement` lists them.

    Of [0, 1, 2, 3], the first of two ranks holds [0, 1] under shard(0), [0, 2] under
    strided(0, 2), and [0, 3] under zigzag(0).
    """
    for axis, text in placement.items():
        whole = _cut(whole, text, mesh.sizes[axis], mesh.coordinate(rank, axis))
    return whole


def _cut(whole: Array, text: str, parts: int, part: int) -> Array:
    kind, _, inside = text.rstrip(")").partition("(")
    if kind == "replicate":
        return whole
    if kind == "partial":
        # Equal parts have the whole as their mean, max and min, but not as their sum.
        return whole if part == 0 or inside not in ("", "sum") else np.zeros_like(whole)
    dim, *blocks = (int(number) for number in inside.split(","))
    indices = np.arange(whole.shape[dim])
    if kind == "zigzag":
        kept = [_chunk(indices, 2 * parts, own) for own in (part, 2 * parts - 1 - part)]
    else:
        kept = [_chunk(block, parts, part) for block in np.split(indices, (blocks or [1])[0])]
    return np.take(whole, np.concatenate(kept), axis=dim)


def _chunk(indices: Array, parts: int, part: int) -> Array:
    """As in `torch.chunk`, the last parts may be short or empty."""
    length = -(-len(indices) // parts)
    return indices[part * length : (part + 1) * length]
