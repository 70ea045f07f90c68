"""Noting the user's lines whose ops could explain a wrong gradient, for the program to weigh."""

from __future__ import annotations

import dis
import itertools
from typing import Any

import torch

from shardcheck._record.sites import frames, is_users_file
from shardcheck._record.writer import Fields
from shardcheck._script.callers import module_of
from shardcheck._script.quiet import is_readable
from shardcheck._script.training import Training, Update, Watcher
from shardcheck._torch.autograd import is_in_backward
from shardcheck._torch.calls import is_call
from shardcheck._torch.plain_ops import local_part, tensors_in

_SCALING = ("mul", "mul_", "div", "div_", "_foreach_mul_", "_foreach_div_")


class OpClues(Watcher):
    def __init__(self, training: Training) -> None:
        self._training = training
        self._log = training.log
        self._gradients: set[int] = set()  # Their storages, from a backward pass to the update.

    def before_call(self, *_: Any) -> None:
        self._gradients = set()

    def after_backward(self) -> None:
        slots = self._training.models.slots
        gradients = (slot.tensor.grad for slot in slots if not slot.is_buffer)
        self._gradients = {_storage(local_part(one)) for one in gradients if one is not None} - {0}

    def before_update(self, update: Update) -> None:
        if update.optimizer:
            self._gradients = set()

    def note(self, func: Any, args: Any, result: Any) -> None:
        """After each op of the dispatcher."""
        if is_call(func):
            self._note_call(func, args)
        if func.is_view or is_in_backward() or not args:
            return
        first = args[0]
        if self._gradients and any(_storage(one) in self._gradients for one in tensors_in(args)):
            writes = func._schema.is_mutable and _storage(next(tensors_in(args))) in self._gradients
            self._clue("writes-gradient" if writes else "reads-gradient")
            if writes and func._opname in _SCALING:
                self._note_scaling(func, args[1])
        elif isinstance(first, torch.Tensor) and torch.is_grad_enabled():
            if func._opname in _SCALING and first.requires_grad:
                self._note_scaling(func, args[1])
            elif func._opname == "mul" and getattr(args[1], "requires_grad", False):
                self._note_scaling(func, first)
            elif first.requires_grad and first.ndim and not next(tensors_in([result]), first).ndim:
                self._clue("makes-loss")

    def _note_call(self, func: Any, args: Any) -> None:
        frame = next((one for one in frames() if is_users_file(one.f_code.co_filename)), None)
        # What a training library does for the script says nothing of which line is at fault.
        if frame is None or self._is_made_by_library(frame):
            return
        # Autograd knows nothing of a plain collective, so what it gives has no gradient.
        if torch.is_grad_enabled() and any(one.grad_fn for one in tensors_in(args)):
            self._clue("drops-gradient")
        elif _is_made_by(frame):
            self._clue("calls-in-backward" if is_in_backward() else "calls")

    def _is_made_by_library(self, users_frame: Any) -> bool:
        inner = itertools.takewhile(lambda one: one is not users_frame, frames())
        return any(self._training.libraries.has_module(module_of(one)) for one in inner)

    def _note_scaling(self, func: Any, number: Any) -> None:
        if isinstance(number, torch.Tensor):
            if number.numel() != 1 or number.requires_grad or not is_readable(number):
                return
        elif not isinstance(number, int | float):
            return
        if (value := float(number)) and abs(value) < float("inf"):
            factor = 1 / value if "div" in func._opname else value
            self._clue("scales", factor=factor, **_definition(value))

    def _clue(self, what: str, **fields: object) -> None:
        self._log.clue(what, **fields, **self._training.site())


def _storage(tensor: torch.Tensor) -> int:
    is_plain = is_readable(tensor) and tensor.layout == torch.strided
    return tensor.untyped_storage().data_ptr() if is_plain else 0


def _is_made_by(users_frame: Any) -> bool:
    """Whether the user's code makes the call itself, and no wrapper of its model does."""
    for frame in frames():
        if frame is users_frame:
            return True
        if frame.f_globals.get("__name__", "").startswith(("torch.nn.", "torch.autograd")):
            return False
    return False


def _definition(value: float) -> Fields:
    """The variable of the user's current line that holds `value`, and the line that has set it."""
    frame = next((one for one in frames() if is_users_file(one.f_code.co_filename)), None)
    if frame is None:
        return {}
    set_at: dict[str, int] = {}
    for at in dis.get_instructions(frame.f_code):
        if at.offset >= frame.f_lasti:
            break
        line = next(n for start, end, n in frame.f_code.co_lines() if start <= at.offset < end)
        if at.opname.startswith("STORE_") and isinstance(at.argval, str) and line:
            set_at[at.argval] = line
        elif at.opname.startswith("LOAD_") and line == frame.f_lineno:
            for name in at.argval if isinstance(at.argval, tuple) else [at.argval]:
                is_set = isinstance(name, str) and name in set_at
                if is_set and _is_number(frame.f_locals.get(name), value):
                    return {"name": name, "set_at": set_at[name]}
    return {}


def _is_number(held: object, value: float) -> bool:
    if isinstance(held, torch.Tensor):
        return is_readable(held) and held.numel() == 1 and float(held.detach()) == value
    return isinstance(held, int | float) and held == value
