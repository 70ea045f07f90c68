"""The tensors of the current step. They wait for its end, when their final names are known."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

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


class StepTensors:
    def __init__(self, writer: RankWriter, adapter: Adapter, naming: Naming) -> None:
        self.precision = "float64"  # The coarsest type seen so far, which sets the bounds.
        self.module_sites: dict[str, Fields] = {}  # Where each module was last called.
        self._writer = writer
        self._adapter = adapter
        self._naming = naming
        self._entries: list[_Entry] = []

    def lower_precision(self, dtype: str) -> None:
        self.precision = max(self.precision, dtype, key=FLOAT_TYPES.index)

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
        axes = self._writer.mesh.sizes
        given = self._naming.placement(name) | dict(place or {})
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
            self._entries.append(_Entry(name, piece, fields))
        elif not fields.get("optional"):
            raise ValueError(
                f"a record cannot express how `{name}` is placed: pass a mesh that has the "
                "tensor's own axes, or record it whole"
            )

    def flush(self) -> None:
        """Write the step's tensors, numbering those that share a name."""
        counts = Counter(entry.name for entry in self._entries if "updated" not in entry.fields)
        seen: Counter[str] = Counter()
        for entry in self._entries:
            fields = {"name": entry.name, "precision": self.precision}
            event = fields | self._site_of(entry.name) | entry.fields
            event |= {"placement": entry.piece.placement, "cut_order": entry.piece.cut_order}
            if counts[entry.name] > 1 and "updated" not in event:
                # Microbatches are compared only between equal meshes. That will do for a module's
                # outputs, but what the user has observed must always be compared.
                if event.get("optional"):
                    event["microbatch"] = seen[entry.name]
                else:
                    event["name"] += f"[{seen[entry.name]}]"
                seen[entry.name] += 1
            self._writer.tensor(entry.piece.values, event)
        self._entries.clear()

    def _site_of(self, name: str) -> Fields:
        """A param and its gradient are reported at the call of their module."""
        bare = name.removeprefix("grad(").removesuffix(")")
        return self.module_sites.get(bare) or self.module_sites.get(bare.rpartition(".")[0], {})
