"""Recording params, gradients, optimizer state and buffers, as each step leaves them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from shardcheck._record.writer import Fields
from shardcheck._script.slots import Slot
from shardcheck._script.training import Training, Update, Watcher
from shardcheck._torch.plain_ops import local_part


class StateRecorder(Watcher):
    """A widened run also keeps gradients as the backward pass leaves them, which locate a fault.

    The optimizer's state is kept only as written: against the reference, the updates show it.
    """

    def __init__(self, training: Training, call_count: Callable[[], int], *, is_widened: bool):
        self._training = training
        self._log = training.log
        self._call_count = call_count
        self._is_widened = is_widened
        self._calls_before = 0
        self._has_had_gradient: set[str] = set()
        self._raw: dict[str, torch.Tensor] = {}

    def on_slots(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            about: Fields = {"path": slot.path, "shape": slot.shape, "holders": slot.holders}
            about["named_at"] = self._training.models.named_at(slot.module)
            self._log.add("slot", name=slot.name, kind=slot.kind, **about, **self._training.site())
            self._add("initial", slot, slot.current())
            if slot.master:
                self._add("initial", slot.master, slot.master.current(), key="master")

    def before_backward(self, outputs: Sequence[Any], gradients: Sequence[Any]) -> None:
        for output, gradient in zip(outputs, gradients, strict=True):
            # Megatron shrinks what a stage has sent on to one element, but not its gradient.
            is_number = isinstance(output, torch.Tensor) and output.numel() == 1
            if is_number and (gradient is None or gradient.numel() == 1):
                scale = 1 if gradient is None else float(local_part(gradient))
                value = float(local_part(output)) * scale * _partial_terms(output)
                self._log.add("loss", value=repr(value), **self._training.site())

    def after_backward(self) -> None:
        # A library's hooks have taken the gradients of the params that it has declared.
        for slot in (one for one in self._training.models.slots if not one.is_declared):
            if (gradient := None if slot.is_buffer else slot.gradient()) is not None:
                self._has_had_gradient.add(slot.name)
                if self._is_widened:
                    self._raw[slot.name] = gradient.clone()

    def before_update(self, update: Update) -> None:
        for slot in update.slots:
            if slot.gradient() is not None:
                self._has_had_gradient.add(slot.name)
            if not self._is_used(slot):
                continue
            if (raw := self._raw.pop(slot.name, None)) is not None:
                self._add("raw", slot, raw)
            group = update.groups.get(slot.name, {})
            rate = {"rate": float(group["lr"])} if group.get("lr") is not None else {}
            self._add("gradient", slot, slot.gradient(), **rate)
        self._calls_before = self._call_count()
        if update.optimizer:
            has_state = any(_optimizer_state(update, slot) for slot in update.slots)
            self._log.add("update", has_state=has_state, **self._training.site())

    def after_update(self, update: Update) -> None:
        if self._call_count() > self._calls_before:
            self._log.clue("calls-in-update")
        for slot in [] if self._is_widened else filter(self._is_used, update.slots):
            for key, state in _optimizer_state(update, slot).items():
                if isinstance(state, torch.Tensor) and state.shape == slot.tensor.shape:
                    self._add("state", slot, slot.part_of(state), key=key)

    def end_step(self, slots: Sequence[Slot]) -> None:
        self._raw.clear()
        for slot in filter(self._is_used, slots):
            member = self._training.models.member(slot.module)
            if slot.is_buffer and member and member.has_own_statistics:
                continue
            if slot.master:
                self._add("updated", slot.master, slot.master.current(), key="master")
            if newest := slot.master if slot.is_stale_after_step else slot:
                self._add("updated", newest, newest.current())

    def _is_used(self, slot: Slot) -> bool:
        """A pipeline's rank may build the whole model, and never touch the other stages."""
        member = self._training.models.member(slot.module)
        return (
            slot.is_declared
            or not member
            or member.was_called
            or slot.name in self._has_had_gradient
        )

    def _add(self, role: str, slot: Slot, tensor: torch.Tensor | None, **more: object) -> None:
        member = self._training.models.member(slot.module)
        fields: Fields = slot.describe(tensor, self._log.store)
        self._log.add("tensor", role=role, **fields, **more, **(member.site if member else {}))


def _optimizer_state(update: Update, slot: Slot) -> dict[str, Any]:
    # ZeroRedundancyOptimizer keeps its state in an optimizer of its own.
    inner = getattr(update.optimizer, "optim", update.optimizer)
    state: dict[str, Any] = getattr(inner, "state", {}).get(slot.tensor, {})
    return state


def _partial_terms(loss: torch.Tensor) -> int:
    """What makes the mean of the ranks' values the loss, if that is a partial sum."""
    terms = 1
    for dim, placement in enumerate(loss.placements if isinstance(loss, DTensor) else []):
        if placement.is_partial("sum"):
            terms *= loss.device_mesh.size(dim)  # type: ignore[attr-defined]
    return terms
