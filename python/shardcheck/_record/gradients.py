"""Recording the gradient that an optimizer applies to each param, once in a step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from shardcheck._record.adapter import Adapter, Piece, Tensor
from shardcheck._record.masters import Weight, match_masters
from shardcheck._record.model import ModelIndex
from shardcheck._record.observed import Observed
from shardcheck._record.omissions import Omissions, gradients_of
from shardcheck._record.tensors import StepTensors


@dataclass
class _Update:
    """An optimizer's step that is under way."""

    optimizer: object
    # By a param's id, what the optimizer updates for it: the param itself, or its master weight.
    targets: dict[int, Tensor]
    unmatched: list[Tensor]
    holds_params: bool


class Gradients:
    def __init__(
        self,
        adapter: Adapter,
        models: ModelIndex,
        tensors: StepTensors,
        observed: Observed,
        omissions: Omissions,
    ) -> None:
        self._adapter = adapter
        self._models = models
        self._tensors = tensors
        self._observed = observed
        self._omissions = omissions
        # By a master's id, the master and its param. Keeping it alive keeps the id its own.
        self._masters: dict[int, tuple[Tensor, Tensor]] = {}
        self._replaced: dict[int, Piece] = {}
        self._updates: list[_Update] = []  # One optimizer's step may call another's.
        self._recorded: set[str] = set()

    def note_replaced(self, param: Tensor, old: Piece) -> None:
        """`copy_weights` is replacing a param's values, which its master may still hold."""
        self._replaced.setdefault(id(param), old)

    def before_update(self, optimizer: object, tensors: Iterable[Tensor]) -> None:
        params = self._param_ids()
        held = list(tensors)
        targets = {id(tensor): tensor for tensor in held if id(tensor) in params}
        others = [tensor for tensor in held if id(tensor) not in params]
        # An optimizer that holds the params has shown their gradients, whatever it runs inside.
        if any(outer.holds_params for outer in self._updates):
            others = []
        update = _Update(optimizer, targets, unmatched=[], holds_params=bool(targets))
        self._updates.append(update)
        self._add_masters(update, others)
        for name, param, target in self._pending(update.targets):
            if target is param:
                self._record_own(name, param)
            elif (gradient := self._adapter.gradient(target)) is not None:
                self._record(name, gradient, like=param)
        self._note_unmatched(update)

    def record_again(self) -> None:
        """Take the gradients of the step that is ending anew, unless it has cleared them."""
        targets = self._updates[-1].targets if self._updates else {}
        for name, param in reversed(self._models.params.items()):
            gradient = self._adapter.gradient(targets[id(param)]) if id(param) in targets else None
            is_trained = name in self._recorded and self._adapter.is_trainable(param)
            if is_trained and gradient is not None and self._tensors.is_nonzero(gradient):
                self._tensors.discard(f"grad({name})")
                self._record(name, gradient, like=param)

    def after_update(self, optimizer: object) -> None:
        """Look again at masters that had no gradient: the step itself may have given them one."""
        if not self._updates or self._updates[-1].optimizer is not optimizer:
            self._updates.clear()  # Some step has raised an exception, and never ended.
            return
        update = self._updates.pop()
        masters = {key: target for key, target in update.targets.items() if id(target) != key}
        pending = self._pending(masters)
        found_any = len({id(param) for _, param, _ in pending}) < len(masters)
        for name, param, master in pending:
            gradient = self._adapter.gradient(master)
            found_any |= gradient is not None or self._adapter.gradient(param) is not None
            if gradient is None:
                self._record_own(name, param)
            else:
                self._record(name, gradient, like=param)
        if pending and not found_any:
            self._omissions.add(
                gradients_of([name for name, _, _ in reversed(pending)]),
                "the optimizer holds copies of these params, and the copies have no `.grad` "
                "before or after its step. Set it before the step",
            )
        # A closure that is given to the step may have run a model for the first time.
        params = self._param_ids()
        update.unmatched = [tensor for tensor in update.unmatched if id(tensor) not in params]
        self._note_unmatched(update)

    def record_without_optimizer(self) -> None:
        params = {id(param): param for param in self._models.params.values()}
        for name, param, _ in self._pending(params):
            self._record_own(name, param)

    def end_step(self) -> None:
        self._recorded.clear()

    def _param_ids(self) -> set[int]:
        return {id(param) for param in self._models.params.values()}

    def _pending(self, targets: Mapping[int, Tensor]) -> list[tuple[str, Tensor, Tensor]]:
        """The name, param and target of each gradient to record, in the backward pass's order."""
        return [
            (name, param, targets[id(param)])
            for name, param in reversed(self._models.params.items())
            if id(param) in targets and name not in self._recorded
        ]

    def _unrecorded_params(self) -> dict[str, Tensor]:
        """The trainable params whose gradients this step has not recorded yet."""
        return {
            name: param
            for name, param in self._models.params.items()
            if name not in self._recorded and self._adapter.is_trainable(param)
        }

    def _record(self, name: str, gradient: Tensor, like: Tensor | None = None) -> None:
        self._recorded.add(name)
        self._tensors.add(f"grad({name})", gradient, {}, like=like)

    def _record_own(self, name: str, param: Tensor) -> None:
        if not self._adapter.is_trainable(param):
            self._recorded.add(name)
            return
        # A missing gradient is recorded as zeros, so that a rank that has lost one is found.
        gradient = self._adapter.gradient(param)
        self._record(name, self._adapter.zeros_like(param) if gradient is None else gradient)

    def _add_masters(self, update: _Update, others: Sequence[Tensor]) -> None:
        """Sort the tensors that are no params into master weights and the unmatched."""

        def add_known() -> list[Tensor]:
            known = (self._masters[id(one)] for one in others if id(one) in self._masters)
            update.targets |= {id(param): master for master, param in known}
            return [one for one in others if id(one) not in self._masters]

        if unknown := add_known():
            # A tied param has several names but one master, so each is listed once.
            free = {
                id(param): param
                for param in self._unrecorded_params().values()
                if id(param) not in update.targets
            }
            self._match(unknown, list(free.values()))
            update.unmatched = add_known()

    def _match(self, tensors: Sequence[Tensor], params: Sequence[Tensor]) -> None:
        if not params:
            return
        masters, originals = self._weights(tensors), self._weights(params)
        copies = [one for _, one in masters]
        matches = match_masters(copies, [one for _, one in originals])
        # Masters that were made before `copy_weights` replaced the params have the old values.
        # That is decided for all at once: from one seed, a param's new values may be another's old.
        stale = {id(param) for param, _ in originals} & self._replaced.keys()
        old = [Weight(self._replaced.get(id(p), one.values), one.gradient) for p, one in originals]
        if stale and len(old_matches := match_masters(copies, old)) > len(matches):
            matches = old_matches
        else:
            stale.clear()
        for master_index, param_index in matches.items():
            master, param = masters[master_index][0], originals[param_index][0]
            self._masters[id(master)] = master, param
            self._replaced.pop(id(param), None)
            if id(param) in stale and (current := self._adapter.piece(param)):
                self._adapter.overwrite(master, current.values)

    def _weights(self, tensors: Sequence[Tensor]) -> list[tuple[Tensor, Weight]]:
        weights = []
        for tensor in tensors:
            if values := self._adapter.piece(tensor):
                gradient = self._adapter.gradient(tensor)
                piece = None if gradient is None else self._adapter.piece(gradient)
                weights.append((tensor, Weight(values, piece)))
        return weights

    def _note_unmatched(self, update: _Update) -> None:
        """Note each tensor that the optimizer may be training, but whose gradient has no name."""
        # With no model, it is no master, and is left to `StrayParams`.
        if not update.unmatched or not self._models.params:
            return
        missing = self._unrecorded_params()
        # A tensor with no gradient is idle, unless the optimizer reads the params' gradients.
        may_read_params = any(self._adapter.gradient(p) is not None for p in missing.values())
        for tensor in update.unmatched:
            gradient = self._adapter.gradient(tensor)
            if gradient not in self._observed and (gradient is not None or may_read_params):
                self._omissions.add(
                    gradients_of(list(missing)) if missing else "a gradient",
                    f"the optimizer updates a tensor of shape {list(tensor.shape)} that is no "
                    "param of a module that has run, and cannot be matched to one as its copy. "
                    "Give the optimizer the params or one copy of each, or `shardcheck.observe` "
                    "that tensor's `.grad` before the step",
                )
                return
