"""Noticing params that are trained but are in no model, and so have no name to be recorded by."""

from __future__ import annotations

from collections.abc import Iterable

from shardcheck._record.adapter import Adapter, Tensor
from shardcheck._record.model import ModelIndex
from shardcheck._record.observed import Observed
from shardcheck._record.omissions import Omissions
from shardcheck._record.tensors import StepTensors


class StrayParams:
    """Where an optimizer holds one beside a model's, `Gradients` notices: it may be a master."""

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
        # All three are by id, and for one step. Keeping a tensor alive keeps the id its own.
        self._accounted_for: dict[int, Tensor] = {}
        self._reached: dict[int, tuple[Tensor, bytes | None]] = {}  # With the digest that it had.
        self._stepped: dict[int, Tensor] = {}

    def note_in_module(self, params: Iterable[Tensor]) -> None:
        """While a module runs, FSDP puts gathered params in the place of those that we record."""
        self._accounted_for |= {id(param): param for param in params}

    def before_backward(self, params: Iterable[Tensor]) -> None:
        for param in params:
            if id(param) not in self._accounted_for and id(param) not in self._reached:
                self._reached[id(param)] = param, self._tensors.digest(param)

    def before_update(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            gradient = self._adapter.gradient(tensor)
            if not self._models.params and gradient is not None and gradient not in self._observed:
                self._stepped[id(tensor)] = tensor
            self._accounted_for[id(tensor)] = tensor

    def end_step(self, *, has_optimizer: bool) -> None:
        self.note_in_module(self._models.params.values())
        trained = [
            param
            for key, (param, old) in self._reached.items()
            if key not in self._accounted_for
            and old
            and (not has_optimizer or self._tensors.digest(param) not in (old, None))
        ]
        for param in [*self._stepped.values(), *trained]:
            if not self._is_observed(param):
                self._omissions.add(
                    f"the gradient of a tensor of shape {list(param.shape)}",
                    "it is trained, but is no param of a module that has run. Put it in the "
                    "model, or `shardcheck.observe` its `.grad`",
                )
        self._accounted_for, self._reached, self._stepped = {}, {}, {}

    def note_observed(self, tensor: Tensor) -> None:
        """The gradient may be gone by the end of the step."""
        for key, (param, _) in self._reached.items():
            if self._adapter.gradient(param) is tensor:
                self._accounted_for[key] = param

    def _is_observed(self, param: Tensor) -> bool:
        # With no model, all that is compared is what the user observes, and often that is a copy.
        has_copy = not self._models.params and self._observed.has_shape_of(param)
        return has_copy or param in self._observed
