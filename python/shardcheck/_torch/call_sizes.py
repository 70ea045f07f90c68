"""The sizes of a call's tensors: what a record says of them, and whether they fit each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from shardcheck._record.writer import Fields


@dataclass(frozen=True)
class CallTensors:
    """`op` is the name of the `c10d` op, `kind` the record's, and `named` has all its arguments."""

    op: str
    kind: str
    named: Mapping[str, Any]
    outputs: Sequence[torch.Tensor]
    inputs: Sequence[torch.Tensor]
    members: int

    def sizes(self) -> Fields:
        op, kind, members = self.op, self.kind, self.members
        count = sum(_lengths(self.outputs if kind in ("all_gather", "scatter") else self.inputs))
        fields: Fields = {"count": count * (members if kind in ("gather", "scatter") else 1)}
        if op in ("allgather_", "alltoall_", "alltoall_base_"):
            fields["recv_counts"] = _counts(self.outputs, self.named.get("output_split_sizes"))
        if op in ("reduce_scatter_", "alltoall_", "alltoall_base_"):
            fields["send_counts"] = _counts(self.inputs, self.named.get("input_split_sizes"))
        if kind == "all_to_all" and not fields["recv_counts"]:
            fields["recv_counts"] = [self.outputs[0].numel() // members] * members
        if "coalesced" in op:
            fields["coalesced"] = self._each_coalesced()
        return fields

    def _each_coalesced(self) -> list[Fields]:
        """The type and the whole count of each tensor. NCCL matches them one by one."""
        parts = self.members if self.kind == "all_gather" else 1
        return [
            {"dtype": str(tensor.dtype), "count": tensor.numel() * parts} for tensor in self.inputs
        ]

    def require_fit(self, place: int) -> None:
        """Raise as a real backend does if the call's two sides disagree. A record holds only one.

        `place` is this rank's index in the group.
        """
        if self.kind == "all_to_all":
            self._require_one_type()
        if self.op == "alltoall_base_":
            self._require_splits_fit("input", self.inputs[0])
            self._require_splits_fit("output", self.outputs[0])
        elif self.op == "alltoall_":
            self._require_one_each(self.inputs)
            self._require_one_each(self.outputs)
        elif self.kind in ("all_gather", "gather"):
            self._require_pieces_fit(self.inputs, self.outputs, place)
        elif self.kind in ("reduce_scatter", "scatter"):
            self._require_pieces_fit(self.outputs, self.inputs, place)

    def _require_pieces_fit(
        self, own: Sequence[torch.Tensor], whole: Sequence[torch.Tensor], place: int
    ) -> None:
        if not whole:  # Only the root of a gather or a scatter has it.
            return
        if self.op in ("allgather_", "reduce_scatter_"):  # NCCL lets these have unequal parts.
            self._require_one_each(whole)
            pairs = [(own[0], whole[place], 1)]
        elif self.op in ("gather_", "scatter_"):
            self._require_one_each(whole)
            pairs = [(own[0], part, 1) for part in whole]
        elif self.op == "allgather_coalesced_":
            pairs = [(own[index % len(own)], part, 1) for index, part in enumerate(whole)]
        else:
            pairs = [(piece, one, self.members) for piece, one in zip(own, whole, strict=True)]
        for piece, other, parts in pairs:
            if piece.numel() * parts != other.numel() or piece.dtype != other.dtype:
                room = f"{parts} such pieces are" if parts > 1 else "its place in the list is"
                raise RuntimeError(
                    f"{self.kind}: this rank's piece is {_words(piece)}, but {room} {_words(other)}"
                )

    def _require_one_type(self) -> None:
        types = sorted({str(tensor.dtype) for tensor in (*self.inputs, *self.outputs)})
        if len(types) > 1:
            raise RuntimeError(f"{self.kind}: the tensors are of {' and '.join(types)}")

    def _require_one_each(self, tensors: Sequence[torch.Tensor]) -> None:
        if len(tensors) != self.members:
            raise RuntimeError(
                f"{self.kind}: the list has {len(tensors)} tensors, for {self.members} ranks"
            )

    def _require_splits_fit(self, side: str, tensor: torch.Tensor) -> None:
        splits, rows = self.named.get(f"{side}_split_sizes"), len(tensor)
        if splits and (len(splits) != self.members or sum(splits) != rows):
            how = f"as {list(splits)}"
        elif not splits and rows % self.members:
            how = "equally"
        else:
            return
        raise RuntimeError(
            f"{self.kind}: the {side}'s {rows} rows cannot be split {how} over {self.members} ranks"
        )


def _lengths(tensors: Sequence[torch.Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _counts(tensors: Sequence[torch.Tensor], splits: Sequence[int] | None) -> list[int] | None:
    """The elements for or from each member, if the call gives its parts."""
    if splits is None:
        return _lengths(tensors)
    row = tensors[0].shape[1:].numel()
    return [row * split for split in splits] or None


def _words(tensor: torch.Tensor) -> str:
    return f"{tensor.numel()} of {tensor.dtype}"
