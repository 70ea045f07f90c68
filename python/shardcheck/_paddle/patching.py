"""Paddle has no hooks for all layers, optimizers or calls, so its methods are wrapped."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def wrapped(owner: type, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Have `owner.name(self, ...)` call `around(original, self, ...)`."""
    stored, original = vars(owner)[name], getattr(owner, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, method)
    try:
        yield
    finally:
        setattr(owner, name, stored)
