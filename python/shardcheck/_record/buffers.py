"""Recording the buffers that a checkpoint would hold, as each step leaves them."""

from __future__ import annotations

import numpy as np

from shardcheck._record.adapter import Adapter, Tensor
from shardcheck._record.model import ModelIndex
from shardcheck._record.tensors import StepTensors


class Buffers:
    def __init__(self, adapter: Adapter, models: ModelIndex, tensors: StepTensors) -> None:
        self._adapter = adapter
        self._models = models
        self._tensors = tensors
        self._seen: set[str] = set()
        self._not_finite: dict[str, bytes | None] = {}  # The digests of those that began so.

    def note_new_model(self) -> None:
        for name, buffer in self._current().items():
            piece = None if name in self._seen else self._adapter.piece(buffer)
            self._seen.add(name)
            if piece and not np.isfinite(piece.values).all():
                self._not_finite[name] = self._tensors.digest(buffer)

    def end_step(self) -> None:
        for name, buffer in self._current().items():
            # An infinity or a NaN that was put there is a mask or a placeholder, and no fault.
            if name in self._not_finite and self._not_finite[name] == self._tensors.digest(buffer):
                continue
            if piece := self._tensors.widened_piece(name, buffer, {}):
                self._tensors.add_piece(
                    name, piece, {"updated": True, "optional": True, "final": True}
                )

    def _current(self) -> dict[str, Tensor]:
        """A module may replace a buffer by another tensor, so they are looked up each time."""
        buffers = self._models.named_in_models(self._adapter.named_buffers)
        return {name: one for name, one in buffers.items() if not self._tensors.skips(name)}
