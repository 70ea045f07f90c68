"""What the step tracker needs from a framework, and what the framework tells it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Protocol

from shardcheck._core.placement import Array
from shardcheck._record.writer import Fields, RankWriter

# The framework's own objects, which only its adapter looks into.
Tensor = Any
Module = Any


@dataclass
class Piece:
    """A copy of one rank's part of a tensor.

    `dtype` is the tensor's own type; `values` may be wider, as NumPy has no bfloat16. `placement`
    and `cut_order` are what a distributed tensor says of itself, and are empty for a plain one.
    """

    values: Array
    dtype: str
    placement: dict[str, str] = field(default_factory=dict)
    cut_order: list[str] = field(default_factory=list)
    precision: str | None = None  # The narrowest floating type in its history, if that is followed.


class Listener(Protocol):
    """Is told what the training loop does. `StepTracker` is one."""

    @property
    def writer(self) -> RankWriter: ...

    @property
    def records_values(self) -> bool: ...

    @property
    def records_races(self) -> bool: ...

    def before_forward(self, module: Module) -> None: ...

    def after_forward(self, module: Module, output: object) -> None: ...

    def before_backward(self, params: Iterable[Tensor]) -> None:
        """Gradients are about to be computed, of something that depends on `params`."""

    def on_returned_gradients(
        self, inputs: Sequence[Tensor], gradients: Sequence[Tensor | None]
    ) -> None:
        """A backward pass has returned these, and has not added them to any `.grad`."""

    def before_clearing(self, is_cleared: Callable[[Tensor], bool]) -> None:
        """The params for which `is_cleared` holds are about to lose their gradients."""

    def before_update(self, optimizer: object, tensors: Iterable[Tensor], closure: Any) -> Any:
        """An optimizer's step begins. `tensors` are those that it updates.

        `closure` is the step's argument, or None. The step must be given what is returned.
        """

    def after_update(self, optimizer: object, closure: Any) -> None:
        """`closure` is what `before_update` has returned."""

    def before_transfer(self) -> None:
        """A send or a receive is about to be recorded."""

    def on_narrowing_cast(self, dtype: str) -> None: ...


class Adapter(Protocol):
    """Finds a framework's params and gradients, and reads its tensors."""

    def install_hooks(self, listener: Listener, patches: ExitStack) -> None:
        """Until `patches` closes, call `listener` and write every call to its writer."""

    def user_site(self) -> Fields:
        """The `file` and `line` of the user's code that is running."""

    def named_modules(self, model: Module) -> Mapping[str, Module]:
        """The model itself is among them, with the empty name."""

    def named_params(self, model: Module) -> Mapping[str, Tensor]: ...

    def named_buffers(self, model: Module) -> Mapping[str, Tensor]:
        """Those that a checkpoint holds. The others are caches, which each rank fills its way."""

    def is_tensor(self, value: object) -> bool: ...

    def is_trainable(self, param: Tensor) -> bool: ...

    def is_lazy(self, param: Tensor) -> bool:
        """Whether the param gets its shape only in the first forward pass."""

    def gradient(self, tensor: Tensor) -> Tensor | None: ...

    def zeros_like(self, tensor: Tensor) -> Tensor: ...

    def piece(self, tensor: Tensor) -> Piece | None:
        """None if this rank has no values of it, or a record cannot express their placement."""

    def overwrite(self, tensor: Tensor, values: Array) -> None:
        """Replace this rank's part of a tensor."""
