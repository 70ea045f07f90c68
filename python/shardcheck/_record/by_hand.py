"""The gradients of a loop that has no optimizer, so that no moment shows them to be final."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardcheck._record.adapter import Adapter, Piece, Tensor
from shardcheck._record.model import ModelIndex
from shardcheck._record.observed import Observed
from shardcheck._record.omissions import Omissions, gradients_of
from shardcheck._record.tensors import StepTensors


@dataclass
class _Taken:
    name: str
    piece: Piece
    was_cleared: bool  # Otherwise `autograd.grad` has returned it.


class GradientsByHand:
    """Keeps each gradient that is cleared, or returned by `autograd.grad`, until the loop ends.

    The loop may have reduced a copy, so these have no known placement, and a gradient that was
    never reduced passes for a partial one. Only an update, or an observed result, shows that.
    """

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
        self._taken: list[_Taken] = []
        self._initial: dict[str, bytes | None] = {}  # The digest of each param.
        self._fresh: dict[str, Tensor] = {}  # Params not cleared since the last backward pass.
        self._cleared: set[str] = set()

    def before_backward(self) -> None:
        self._fresh = self._trainable()
        self._cleared.clear()
        for name in self._fresh.keys() - self._initial.keys():
            self._initial[name] = self._tensors.digest(self._fresh[name])

    def note_returned(self, inputs: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
        returned = dict(zip(map(id, inputs), gradients, strict=True))
        for name, param in reversed(self._trainable().items()):
            if id(param) in returned:
                self._take(name, param, returned[id(param)], was_cleared=False)

    def before_clearing(self, is_cleared: Callable[[Tensor], bool]) -> None:
        for name in [name for name, param in self._fresh.items() if is_cleared(param)]:
            param = self._fresh.pop(name)
            self._cleared.add(name)
            self._take(name, param, self._adapter.gradient(param), was_cleared=True)

    def forget(self) -> None:
        """An optimizer has stepped, and it shows the gradients that count."""
        self._taken.clear()

    def finish(self) -> bool:
        """Record what was kept, and return whether the params still hold gradients."""
        gradients = {name: self._adapter.gradient(p) for name, p in self._trainable().items()}
        held = {name: one for name, one in gradients.items() if one is not None}
        has_values = any(map(self._tensors.is_nonzero, held.values()))
        are_left = has_values or bool(held.keys() - self._cleared)
        counts: Counter[str] = Counter()
        for taken in self._taken:
            # What `autograd.grad` returns is then only a term, as of a gradient penalty.
            if taken.was_cleared or not has_values:
                fields = {"variant": f"number {counts[taken.name]}", "optional": True}
                self._tensors.add_piece(f"grad({taken.name})", taken.piece, fields)
                counts[taken.name] += 1
        if not has_values:
            self._note_unused([*counts, *(name for name in held if name not in counts)])
        return are_left

    def _trainable(self) -> dict[str, Tensor]:
        return {
            name: param
            for name, param in self._models.params.items()
            if self._adapter.is_trainable(param) and not self._tensors.skips(f"grad({name})")
        }

    def _take(
        self, name: str, param: Tensor, gradient: Tensor | None, *, was_cleared: bool
    ) -> None:
        # A missing gradient counts as zeros, so that all ranks number theirs alike.
        gradient = self._adapter.zeros_like(param) if gradient is None else gradient
        if piece := self._tensors.placed_piece(f"grad({name})", gradient, default="unknown"):
            self._taken.append(_Taken(name, piece, was_cleared))

    def _note_unused(self, names: Sequence[str]) -> None:
        params = self._models.params
        if any(self._tensors.digest(params[name]) != old for name, old in self._initial.items()):
            return
        if unseen := [name for name in names if not self._observed.has_shape_of(params[name])]:
            self._omissions.add(
                f"{gradients_of(unseen)} as they are used",
                "no optimizer steps, no param changes, and nothing is left in `.grad`. Leave the "
                "final gradients there, or `shardcheck.observe` them",
            )
