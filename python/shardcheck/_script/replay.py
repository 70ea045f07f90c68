"""Making the reference start each step where the mesh did.

It takes the mesh's weights and rates. Once it has recorded its own gradient, it applies the mesh's.
So an update is judged apart from its gradient, Adam has no rounding to magnify, and one fault does
not make all later steps differ.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from shardcheck._core.errors import Inconclusive
from shardcheck._record.writer import Fields
from shardcheck._script.data_plan import DataPlan
from shardcheck._script.layout import Layout, Whole
from shardcheck._script.mesh_tensors import MeshTensors
from shardcheck._script.models import Model
from shardcheck._script.origins import Origin
from shardcheck._script.quiet import as_array
from shardcheck._script.slots import Slot
from shardcheck._script.training import Training, Update, Watcher
from shardcheck._script.values import RecordedRun
from shardcheck._torch.plain_ops import local_part


class Replay(Watcher):
    """`has_loaded` tells whether the script has read a checkpoint since its last update."""

    def __init__(
        self, training: Training, mesh: RecordedRun, plan: DataPlan, has_loaded: Callable[[], bool]
    ) -> None:
        self._log = training.log
        self._plan = plan
        self._has_loaded = has_loaded
        self._mesh = MeshTensors(mesh)
        self._layout = Layout(self._mesh)
        self.local_norms = {
            one["name"] for one in mesh.events("clue") if one["what"] == "local-batch-norm"
        }
        self._reduces_late = {
            one["step"] for one in mesh.events("clue") if one["what"] == "calls-in-update"
        }

    def replace(self, origin: Origin, own: torch.Tensor) -> torch.Tensor:
        if not (given := self._plan.tensor(origin.site, origin.number, own.shape)):
            return own
        values, origin.shares = given
        tensor = torch.from_numpy(values)
        return torch.view_as_complex(tensor) if own.is_complex() else tensor.to(own.dtype)

    def on_model(self, model: Model) -> None:
        norms = [one for one in model.members if isinstance(one.module, _BatchNorm)]
        shared = [one.name for one in norms if one.name not in self.local_norms]
        if shared and self._plan.has_other_microbatches:
            self._plan.doubts.append(f"one rank gives the batch norm `{shared[0]}` other batches")

    def on_slots(self, slots: Sequence[Slot]) -> None:
        own = {
            slot.name: as_array(local_part(slot.current())).reshape(slot.shape) for slot in slots
        }
        wholes = [Whole(slot.name, slot.path, slot.kind, own[slot.name]) for slot in slots]
        for place in self._layout.add(wholes, self._log.step):
            where = None if place.positions is None else self._log.store.put(place.positions)
            held = {"of_rank": place.held.rank, "name": place.held.name}
            self._log.add(
                "layout", **held, whole=place.whole, positions=where, guess=place.is_guess
            )
        names = {held.name for held in self._mesh.held}
        for slot in slots:
            pieces = self._pieces(slot, "initial")
            values, is_whole = self._mesh.assembled(slot.shape, pieces)
            if not is_whole and slot.kind == "param" and (pieces or slot.name in names):
                raise Inconclusive(f"the ranks' pieces of `{slot.name}` do not make its whole")
            # What a checkpoint has restored is under test, so the reference keeps its own.
            if not is_whole or (self._log.step and self._has_loaded()):
                continue
            if slot.kind == "loose" and not np.array_equal(values, own[slot.name]):
                self._plan.doubts.append(f"`{slot.name}`, of no module, began with other values")
            slot.overwrite(slot.current(), values)
            if slot.master:  # The script may have edited the mesh's since they were copied.
                masters, has_all = self._mesh.assembled(
                    slot.shape, self._pieces(slot, "initial master")
                )
                slot.master.overwrite(slot.master.current(), masters if has_all else values)

    def end_step(self, slots: Sequence[Slot]) -> None:
        self._log.clue("streams", count=self._plan.streams_in(self._log.step))
        for doubt in dict.fromkeys(self._plan.doubts):
            self._log.clue("doubt", why=doubt)
        self._plan.doubts.clear()

    def give_gradients(self, update: Update) -> None:
        for slot in update.slots:
            pieces = self._pieces(slot, "gradient")
            group = update.groups.get(slot.name, {})
            if pieces and "rate" in pieces[0][0] and "lr" in group:
                rate = pieces[0][0]["rate"]
                group["lr"].fill_(rate) if torch.is_tensor(group["lr"]) else group.update(lr=rate)
            if (gradient := slot.gradient()) is None:
                continue
            values, is_whole = self._mesh.assembled(slot.shape, pieces)
            # An optimizer that makes calls may be about to reduce what it was given.
            parts = {(id(outer), one.get("positions")) for one, outer in pieces}
            are_equal = len({one["values"] for one, _ in pieces}) <= len(parts)
            is_final = are_equal or self._log.step not in self._reduces_late
            if is_whole and is_final:
                slot.overwrite(gradient, values)

    def _pieces(self, slot: Slot, role: str) -> list[tuple[Fields, np.ndarray | None]]:
        step = None if role.startswith("initial") else self._log.step
        places = self._layout.places.get(slot.name, [])
        events = [(self._mesh.event(one.held, role, step), one.positions) for one in places]
        return [(event, positions) for event, positions in events if event]


class GradientFeed(Watcher):
    """It comes after the recorder, as `Replay` comes before it."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay

    def before_update(self, update: Update) -> None:
        self._replay.give_gradients(update)
