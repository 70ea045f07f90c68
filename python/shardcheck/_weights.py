"""Giving a rank its pieces of the weights that the reference started from."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from safetensors import safe_open

from shardcheck._journal import Array, Journal
from shardcheck._naming import Placement


def _chunk(indices: Array, parts: int, part: int) -> Array:
    length = -(-len(indices) // parts)
    return indices[part * length : (part + 1) * length]


def _cut(whole: Array, written: str, parts: int, part: int) -> Array:
    kind, _, inside = written.rstrip(")").partition("(")
    if kind == "partial":
        return whole if part == 0 or inside not in ("", "sum") else np.zeros_like(whole)
    if kind == "replicate":
        return whole
    dim, *blocks = (int(number) for number in inside.split(","))
    indices = np.arange(whole.shape[dim])
    if kind == "zigzag":
        kept = [_chunk(indices, 2 * parts, own) for own in (part, 2 * parts - 1 - part)]
    else:
        kept = [_chunk(block, parts, part) for block in np.split(indices, (blocks or [1])[0])]
    return np.take(whole, np.concatenate(kept), axis=dim)


class InitialWeights:
    def __init__(self, record: Path) -> None:
        self._path = record / "rank-0.safetensors"
        self._keys: dict[str, str] = {}
        with (record / "rank-0.jsonl").open(encoding="utf-8") as lines:
            for event in map(json.loads, lines):
                if event.get("event") == "tensor":
                    self._keys.setdefault(event["name"], event["key"])

    def piece(self, name: str, cuts: Placement, own: Journal, shape: tuple[int, ...]) -> Array:
        """`cuts` are in the order in which they apply."""
        if name not in self._keys:
            raise ValueError(f"the reference has no param `{name}` to copy: `rename` it")
        with safe_open(self._path, framework="numpy") as file:
            values: Array = file.get_tensor(self._keys[name])
        whole = values.shape
        for axis, written in cuts.items():
            parts, part = own.mesh.sizes[axis], own.mesh.coordinate(own.rank, axis)
            values = _cut(values, written, parts, part)
        if values.shape != shape:
            raise ValueError(
                f"`{name}` is {list(shape)} here, but the reference's {list(whole)} placed "
                f"{dict(cuts)} is {list(values.shape)}: say in `place` how it is cut"
            )
        return values
