"""Giving a rank its pieces of the params that the reference started from, for `copy_weights`."""

from __future__ import annotations

from pathlib import Path

from safetensors import safe_open

from shardcheck._core.mesh import Mesh
from shardcheck._core.placement import Array, local_values
from shardcheck._record.adapter import Piece
from shardcheck._record.files import events_path, read_events, tensors_path


class InitialWeights:
    def __init__(self, record: Path, mesh: Mesh, rank: int) -> None:
        self._path = tensors_path(record, 0)
        self._mesh = mesh
        self._rank = rank
        self._keys: dict[str, str] = {}
        for event in read_events(events_path(record, 0)):
            # A param's first appearance in a record is its initial value.
            if event.get("event") == "tensor":
                self._keys.setdefault(event["name"], event["key"])

    def values_for(self, name: str, piece: Piece) -> Array:
        """The part of the reference's param that is placed as `piece` is."""
        if name not in self._keys:
            raise ValueError(f"the reference has no param `{name}` to copy: `rename` it")
        with safe_open(self._path, framework="numpy") as file:
            whole: Array = file.get_tensor(self._keys[name])
        placement = {axis: piece.placement[axis] for axis in piece.cut_order}
        values = local_values(whole, placement, self._mesh, self._rank)
        if values.shape != piece.values.shape:
            raise ValueError(
                f"`{name}` is {list(piece.values.shape)} here, but the reference's "
                f"{list(whole.shape)} placed {placement} is {list(values.shape)}: "
                "say in `place` how it is cut"
            )
        return values
