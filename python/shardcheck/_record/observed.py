"""What the user has observed in this step, which may stand in for what we cannot record."""

from __future__ import annotations

import math

from shardcheck._record.adapter import Tensor


class Observed:
    def __init__(self) -> None:
        self._tensors: list[Tensor] = []

    def __contains__(self, tensor: Tensor | None) -> bool:
        return any(tensor is one for one in self._tensors)

    def add(self, tensor: Tensor) -> None:
        self._tensors.append(tensor)

    def clear(self) -> None:
        self._tensors.clear()

    def has_shape_of(self, tensor: Tensor) -> bool:
        """Whether a copy of its gradient or update may be among them. One number may be a loss."""
        shape = tuple(tensor.shape)
        return math.prod(shape) > 1 and any(tuple(one.shape) == shape for one in self._tensors)
