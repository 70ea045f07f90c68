"""Paddle has no hooks for all layers, optimizers or calls, so its methods are wrapped."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock


def wrap_method(patches: ExitStack, owner: type, name: str, around: Callable[..., Any]) -> None:
    """Until `patches` closes, `owner.name(self, ...)` calls `around(original, self, ...)`."""
    original = getattr(owner, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    patches.enter_context(mock.patch.object(owner, name, method))
