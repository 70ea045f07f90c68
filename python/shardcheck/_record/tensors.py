"""The tensors of the current step. They wait for its end, when their final names are known."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from shardcheck._core.naming import Naming
from shardcheck._core.placement import Placement
from shardcheck._record.adapter import Adapter, Piece, Tensor
from shardcheck._record.writer import Fields, RankWriter

FLOAT_TYPES = ["float64", "float32", "float16", "bfloat16"]  # From the finest to the coarsest.


@dataclass
class _Entry:
    name: str
    piece: Piece
    fields: Fields

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.fields.get("variant", "")


class StepTensors:
    def __init__(self, writer: RankWriter, adapter: Adapter, naming: Naming) -> None:
        self.precision = "float64"  # The coarsest type seen so far, in any tensor.
        self.module_sites: dict[str, Fields] = {}  # Where each module was last called.
        self._writer = writer
        self._adapter = adapter
        self._naming = naming
        self._entries: list[_Entry] = []

    def lower_precision(self, dtype: str) -> None:
        self.precision = max(self.precision, dtype, key=FLOAT_TYPES.index)

    def skips(self, name: str) -> bool:
        return self._naming.skips(name)

    def digest(self, tensor: Tensor) -> bytes | None:
        """Tells whether this rank's values have changed, and is smaller than a copy."""
        piece = self._adapter.piece(tensor)
        return hashlib.sha256(piece.values.tobytes()).digest() if piece else None

    def is_nonzero(self, tensor: Tensor) -> bool:
        piece = self._adapter.piece(tensor)
        return bool(piece and piece.values.any())

    def widened_piece(self, name: str, tensor: Tensor, place: Placement) -> Piece | None:
        """A piece of unknown placement whose type, which may be a constant's, sets no bound."""
        piece = self._adapter.piece(tensor)
        if piece and piece.values.dtype.kind == "f":
            piece.values = piece.values.astype(np.float64, copy=False)
        return piece and self._placed(name, piece, place, "unknown")

    def placed_piece(
        self,
        name: str,
        tensor: Tensor,
        *,
        place: Placement | None = None,
        default: str = "replicate",
        like: Tensor | None = None,
    ) -> Piece | None:
        """A piece with a placement on every axis of the mesh.

        On each axis the tensor's own placement wins, then `place`, then the user's patterns, and
        then `default`. A plain tensor that mirrors a distributed one names that as `like`.
        """
        piece = self._adapter.piece(tensor)
        if not piece:
            return None
        if piece.dtype in ("float16", "bfloat16"):
            self.lower_precision(piece.dtype)
        if like is not None and not piece.placement and (mirrored := self._adapter.piece(like)):
            piece.placement, piece.cut_order = mirrored.placement, mirrored.cut_order
        return self._placed(name, piece, place or {}, default)

    def _placed(self, name: str, piece: Piece, place: Placement, default: str) -> Piece:
        axes = self._writer.mesh.sizes
        given = self._naming.placement(name) | dict(place)
        piece.cut_order = [axis for axis in axes if axis not in piece.cut_order] + piece.cut_order
        piece.placement = dict.fromkeys(axes, default) | given | piece.placement
        return piece

    def add(
        self,
        name: str,
        tensor: Tensor,
        fields: Fields,
        *,
        place: Placement | None = None,
        default: str = "replicate",
        like: Tensor | None = None,
    ) -> None:
        """Copy a tensor as it is now, unless the user skips it. `fields` go into its event."""
        if self._naming.skips(name):
            return
        if piece := self.placed_piece(name, tensor, place=place, default=default, like=like):
            self.add_piece(name, piece, fields)
        elif not fields.get("optional"):
            raise ValueError(
                f"a record cannot express how `{name}` is placed: pass a mesh that has the "
                "tensor's own axes, or record it whole"
            )

    def add_piece(self, name: str, piece: Piece, fields: Fields) -> None:
        self._entries.append(_Entry(name, piece, fields))

    def discard(self, name: str) -> None:
        self._entries = [entry for entry in self._entries if entry.name != name]

    def flush(self) -> None:
        """Write the step's tensors, numbering those that share a name."""
        counts = Counter(entry.key for entry in self._entries if "updated" not in entry.fields)
        seen: Counter[tuple[str, str]] = Counter()
        for entry in self._entries:
            fields = {"name": entry.name, "precision": self.precision}
            event = fields | self._site_of(entry.name) | entry.fields
            event |= {"placement": entry.piece.placement, "cut_order": entry.piece.cut_order}
            if entry.piece.precision:
                event["own_precision"] = entry.piece.precision
            if counts[entry.key] > 1 and "updated" not in event:
                # Microbatches are compared only between equal meshes. That will do for a module's
                # outputs, but what the user has observed must always be compared.
                if event.get("optional"):
                    event["microbatch"] = seen[entry.key]
                else:
                    event["name"] += f"[{seen[entry.key]}]"
                seen[entry.key] += 1
            self._writer.tensor(entry.piece.values, event)
        self._entries.clear()

    def _site_of(self, name: str) -> Fields:
        """A param and its gradient are reported at the call of their module."""
        bare = name.removeprefix("grad(").removesuffix(")")
        return self.module_sites.get(bare) or self.module_sites.get(bare.rpartition(".")[0], {})
