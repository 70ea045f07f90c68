"""An optimizer's step that is given a closure, which computes the gradients inside the step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shardcheck._record.writer import RankWriter


class Closure:
    """Stands in for the user's closure, and calls `on_gradients` when that first returns.

    An optimizer such as L-BFGS calls it again at other params. How often is a matter of rounding,
    so those gradients are checked only through the update.
    """

    def __init__(
        self, inner: Callable[..., Any], writer: RankWriter, on_gradients: Callable[[], None]
    ) -> None:
        self.evaluations = 0
        self._inner = inner
        self._writer = writer
        self.on_gradients = on_gradients
        self._calls_before = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        loss = self._inner(*args, **kwargs)
        self.evaluations += 1
        if self.evaluations == 1:
            self._calls_before = self._writer.call_count
            self.on_gradients()
        return loss

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    @property
    def is_followed_by_calls(self) -> bool:
        """Whether the optimizer may have reduced the gradients after the closure made them."""
        return self.evaluations == 1 and self._writer.call_count > self._calls_before


def closure_in(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The closure among the arguments of an optimizer's `step`, or None."""
    closure = kwargs.get("closure", args[0] if args else None)
    # Some optimizers take the model there, and callable as it is, it computes no gradients.
    return closure if callable(closure) and not hasattr(closure, "parameters") else None


def with_closure(
    closure: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Those arguments, with `closure` in place of the one that `closure_in` has found."""
    if closure is None:
        return tuple(args), dict(kwargs)
    if "closure" in kwargs:
        return tuple(args), {**kwargs, "closure": closure}
    return (closure, *args[1:]), dict(kwargs)
