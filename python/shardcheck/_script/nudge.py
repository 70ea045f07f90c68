"""Moving the params a little along a random direction, to hold the gradient against the loss."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from shardcheck._script.mesh_tensors import MeshTensors
from shardcheck._script.slots import Slot
from shardcheck._script.training import Training, Watcher
from shardcheck._script.values import RecordedRun

# The loss moves by about this share of itself for each param, so that a small gradient weighs as
# much as a large one. That is far above rounding, and too little for the loss to curve.
_CHANGE_OF_LOSS = 1e-8
_LONGEST_STEP = 1e-7


class Nudge(Watcher):
    def __init__(self, training: Training, mesh: RecordedRun, direction: int) -> None:
        self._log = training.log
        self._direction = direction
        self._mesh = MeshTensors(mesh)
        losses = [abs(float(one["value"])) for one in mesh.events("loss") if not one["step"]]
        self._change = _CHANGE_OF_LOSS * max([1, *filter(math.isfinite, losses)])

    def on_slots(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            sharers = [one for one in self._mesh.held if one.name == slot.name and not one.step]
            own = next((one for one in sharers if one.rank == self._log.rank), None)
            if not own or slot.kind != "param":
                continue
            # Replicas must move alike. Without a wrapper, only their equal values show them.
            key = self._mesh.key(own, "initial", "gradient")
            pieces = [
                (event, None)
                for one in sharers
                if one.rank in (own.holders or [own.rank])
                and (event := self._mesh.event(one, "gradient"))
            ]
            if not pieces:
                continue
            norm = float(np.linalg.norm(self._mesh.assembled(own.shape, pieces)[0]))
            step = min(self._change / norm, _LONGEST_STEP) if norm > 0 else _LONGEST_STEP
            seed = hashlib.sha256(repr((slot.name, key, self._direction)).encode()).digest()
            signs = np.random.default_rng(list(seed)).choice([-step, step], own.shape)
            slot.overwrite(slot.current(), self._mesh.initial(own) + signs)
