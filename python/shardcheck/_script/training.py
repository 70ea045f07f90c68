"""Following a script's training loop, and telling watchers what it does."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn
from unittest import mock

import torch
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from shardcheck._record.closures import closure_in, with_closure
from shardcheck._record.sites import frames, user_site
from shardcheck._record.writer import Fields
from shardcheck._script.callers import module_of
from shardcheck._script.libraries import Libraries
from shardcheck._script.models import Member, Model, Models
from shardcheck._script.quiet import unobserved
from shardcheck._script.slots import Slot
from shardcheck._script.values import ValueLog
from shardcheck._torch.autograd import is_in_backward
from shardcheck._torch.gpu.patching import replace_name, wrap
from shardcheck.adapters import Adapter


@dataclass
class Update:
    """An optimizer's step. A loop that changes its params by hand has no `optimizer`."""

    optimizer: Optimizer | None
    slots: list[Slot] = field(default_factory=list)
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)  # By a slot's name.


class Watcher:
    """Each method runs where no mode sees it."""

    def on_model(self, model: Model) -> None:
        """A model is about to run for the first time."""

    def on_slots(self, slots: Sequence[Slot]) -> None:
        """These are about to be used for the first time."""

    def before_call(self, member: Member, args: Any, kwargs: Any) -> None:
        """A module is called from outside any other, and gradients are on."""

    def after_call(self, member: Member, output: object, *, is_outermost: bool) -> None:
        """Only while gradients are on."""

    def before_backward(self, outputs: Sequence[Any], gradients: Sequence[Any]) -> None: ...

    def after_backward(self) -> None: ...

    def before_update(self, update: Update) -> None:
        """The gradients are as the optimizer will apply them."""

    def after_update(self, update: Update) -> None: ...

    def end_step(self, slots: Sequence[Slot]) -> None:
        """`slots` are those whose values are final."""


class Training:
    """A step is some forward and backward passes, and the updates that follow with none between.

    So two optimizers that step in a row make one step, and a GAN's two updates make two. A step
    ends only as the next one begins, since the loop may change params after the optimizer has.
    """

    def __init__(
        self, log: ValueLog, patches: ExitStack, steps: int | None, stop: Callable[[], NoReturn]
    ) -> None:
        self.log = log
        self.libraries = Libraries(log, patches)
        self.models = Models(patches, self.libraries)
        self.watchers: list[Watcher] = []
        self.loss_scale = 1.0
        self.has_optimizer = False
        self.has_gradients = False  # A backward pass has run in this step.
        self.is_updating = False
        self._most_steps = steps
        self._stop = stop
        self._thread = threading.local()
        self._optimizer_depth = 0
        self._is_in_library_step = False
        self._update: Update | None = None
        self._updated: dict[str, Slot] = {}
        self._updates = 0
        self._updates_before = 1  # In the previous step.
        self._is_finished = False
        # Another recorder makes the check, so what cannot be followed only ends this watching.
        self.is_guest = False
        self._install(patches)

    @property
    def is_in_module(self) -> bool:
        return bool(getattr(self._thread, "depth", 0))

    def site(self) -> Fields:
        return user_site()

    def finish(self, *, is_cut: bool = False, has_handed_on: bool = True) -> None:
        """Without `has_handed_on`, other ranks may yet be sent what the optimizer has done."""
        if self._is_finished:
            return
        self._is_finished = True
        if self._updates:
            self._tell(
                "end_step", self.models.slots if has_handed_on else [*self._updated.values()]
            )
        self.log.add("end", steps=self.log.step + bool(self._updates), cut=is_cut)
        self.log.close()

    def before_write_by_hand(self, slot: Slot) -> None:
        """With no optimizer, the first change to a param after a backward pass is its update."""
        if slot.name not in self._updated and slot.gradient() is not None:
            self._updates = 1
            self._updated[slot.name] = slot
            self._tell("before_update", Update(None, [slot]))

    def _tell(self, method: str, *args: Any, **kwargs: Any) -> None:
        with self._own_work():
            for watcher in self.watchers:
                getattr(watcher, method)(*args, **kwargs)

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        try:
            with unobserved():
                yield
        except Exception as error:
            if not self.is_guest:
                raise
            self._leave(str(error))

    def _leave(self, why: str) -> None:
        self.log.clue("doubt", why=why)
        self.watchers.clear()
        self._is_finished = True

    def _begin_step(self) -> None:
        if not self._updates or (self._optimizer_depth > 0 and self._update):
            return
        if self.log.step + 1 == self._most_steps:
            self.finish()
            self._stop()
        self._tell("end_step", self.models.slots)
        self.log.next_step()
        self._updates_before, self._updates = self._updates, 0
        self._updated, self.has_gradients = {}, False

    def _call_module(self, call: Any, module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_in_backward() or self._is_finished:  # Activation checkpointing runs modules again.
            return call(module, *args, **kwargs)
        is_outermost, trains = not self.is_in_module, torch.is_grad_enabled()
        member = self.models.member(module)
        if is_outermost and not member:
            member = self._add_model(module)
        if not member:
            return call(module, *args, **kwargs)
        member.was_called = True
        if is_outermost:
            self._thread.is_rehearsal = self._is_rehearsing()
        trains = trains and not self._thread.is_rehearsal
        if trains:
            if is_outermost:
                self._begin_step()
            member.site = self.site()
            if is_outermost:
                self._tell("before_call", member, args, kwargs)
        self._thread.depth = getattr(self._thread, "depth", 0) + 1
        try:
            output = call(module, *args, **kwargs)
        finally:
            self._thread.depth -= 1
        if trains:
            self._tell("after_call", member, output, is_outermost=is_outermost)
        return output

    def _is_rehearsing(self) -> bool:
        """A pipeline first runs each stage on made-up inputs, to learn what it is to receive."""
        return not self.log.step and any(
            frame.f_code.co_name.startswith(("_initialize_stage", "_prepare_forward_infra"))
            and module_of(frame).startswith("torch.distributed.pipelining")
            for frame in frames()
        )

    def _add_model(self, module: Module) -> Member | None:
        if next(module.parameters(), None) is None and not isinstance(module, torch.nn.Sequential):
            # A loss, or a layer whose params its wrapper has taken. The wrapper runs first.
            return None
        self._begin_step()
        model = None
        with self._own_work():
            model = self.models.add(module)
        if model:
            self._tell("on_model", model)
            self._tell("on_slots", model.slots)
        return self.models.member(module)

    def _run_backward(self, run: Any, outputs: Any, gradients: Any, *args: Any, **keys: Any) -> Any:
        if is_in_backward() or self._is_finished:
            return run(outputs, gradients, *args, **keys)
        self._begin_step()
        accumulates = keys.get("accumulate_grad", True) and not self._is_rehearsing()
        if accumulates:
            self._tell("before_backward", outputs, gradients)
            if self.loss_scale != 1:
                gradients = tuple(
                    one * self.loss_scale if one is not None and not one.ndim else one
                    for one in gradients
                )
        result = run(outputs, gradients, *args, **keys)
        self.has_gradients = True
        if accumulates:
            self._tell("after_backward")
        return result

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        if _is_container(optimizer):
            return None
        self._optimizer_depth += 1
        if self._optimizer_depth > 1 or self._is_finished:  # One optimizer may call another.
            return None
        closure = closure_in(args[1:], kwargs)
        if closure is None:
            self._begin_update(optimizer)
            return None
        if self.is_guest:  # The other recorder has to find its own closure there.
            self._leave("the optimizer is given a closure")
            return None

        def evaluate(*inner_args: Any, **inner_kwargs: Any) -> Any:
            # L-BFGS calls it again at other params, and those gradients show in the update.
            self.is_updating = False
            loss = closure(*inner_args, **inner_kwargs)
            if not self._update:
                self._begin_update(optimizer)
            self.is_updating = bool(self._update)
            return loss

        rest, kwargs = with_closure(evaluate, args[1:], kwargs)
        return (args[0], *rest), kwargs

    def _begin_update(self, optimizer: Optimizer) -> None:
        held = [(one, group) for group in optimizer.param_groups for one in group["params"]]
        is_known = [self.models.knows(tensor) for tensor, _ in held]
        # A checkpoint's loader takes a step with no rate, to make the state that it will fill.
        is_idle = not any(is_known) and not any(group.get("lr", 1) for _, group in held)
        if not self.has_gradients or is_idle:
            return
        loose: list[Slot] = []
        with self._own_work():
            if not all(is_known) and not self._updated:
                self.models.follow_replaced_params()
            loose = [
                self.models.add_loose(tensor)
                for tensor, _ in held
                if not self.models.knows(tensor) and tensor.grad is not None
            ]
        self._tell("on_slots", loose)
        update = Update(optimizer)
        for tensor, group in held:
            for slot in self.models.slots_of(tensor):
                is_trained = tensor.requires_grad or tensor.grad is not None
                if is_trained and slot.name not in self._updated:
                    self._updated[slot.name] = slot
                    update.slots.append(slot)
                    update.groups[slot.name] = group
        if update.slots or not self._updates:
            self._tell("before_update", update)
            self._update, self.is_updating = update, True

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if _is_container(optimizer):
            return
        self._optimizer_depth -= 1
        if self._optimizer_depth or not self._update:
            return
        update, self._update, self.is_updating = self._update, None, False
        self._tell("after_update", update)
        if not self._is_in_library_step:
            self._count_update(has_handed_on=False)

    def _run_library_step(self, step: Any, stepper: object, /, *args: Any, **kwargs: Any) -> Any:
        """It is one update, however many optimizers it runs. A rank may have none to run."""
        if self._is_in_library_step or self._is_finished or not self.has_gradients:
            return step(stepper, *args, **kwargs)
        self.libraries.note_use(stepper)
        self._is_in_library_step = True
        try:
            result = step(stepper, *args, **kwargs)
        finally:
            self._is_in_library_step = False
        self._count_update(has_handed_on=True)
        return result

    def _count_update(self, *, has_handed_on: bool) -> None:
        self._updates += 1
        # All ranks stop here, and not at their next forward pass, which some reach by a call.
        if self.log.step + 1 == self._most_steps and self._updates == self._updates_before:
            self.finish(is_cut=True, has_handed_on=has_handed_on)
            self._stop()

    def _install(self, patches: ExitStack) -> None:
        call, make = Module._call_impl, Optimizer.__init__
        run = torch.autograd._engine_run_backward  # type: ignore[attr-defined]

        # A hook would come after the module's own, and would not be given keyword arguments.
        def call_module(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            return self._call_module(call, module, *args, **kwargs)

        @functools.wraps(make)
        def make_optimizer(*args: Any, **kwargs: Any) -> None:
            self.has_optimizer = True
            make(*args, **kwargs)

        def follow_steps(adapter: Adapter) -> None:
            for owner, method in adapter.steps():
                wrap(patches, owner, method, self._run_library_step)

        self.libraries.on_adapter.append(follow_steps)
        run_backward = functools.partial(self._run_backward, run)
        patches.enter_context(mock.patch.object(Module, "_call_impl", call_module))
        patches.enter_context(mock.patch.object(Optimizer, "__init__", make_optimizer))
        replace_name(patches, torch.autograd, "_engine_run_backward", run_backward)
        patches.enter_context(register_optimizer_step_pre_hook(self._before_step))
        patches.enter_context(register_optimizer_step_post_hook(self._after_step))


def _is_container(optimizer: Optimizer) -> bool:
    """It only steps others, whose groups have the rates."""
    inner = getattr(optimizer, "optimizers", None)
    return (
        isinstance(inner, list) and bool(inner) and all(isinstance(one, Optimizer) for one in inner)
    )
