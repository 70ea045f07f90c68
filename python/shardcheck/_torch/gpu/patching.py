"""Replacing PyTorch's functions, under all the names by which it exports them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any
from unittest import mock


def replace(patches: ExitStack, owner: Any, **stand_ins: object) -> None:
    """Set attributes of a class or a module, which some builds of PyTorch may lack.

    A module's function or class is also replaced in its submodules, which import it by name.
    """
    submodules = (
        _submodules(owner.__name__, len(sys.modules)) if isinstance(owner, ModuleType) else []
    )
    for name, stand_in in stand_ins.items():
        original = getattr(owner, name, None)
        holders = [one for one in submodules if vars(one).get(name) is original]
        for holder in [owner, *(holders if callable(original) else [])]:
            patches.enter_context(mock.patch.object(holder, name, stand_in, create=True))


def wrap(patches: ExitStack, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Have calls of a function or method go to `wrapper`, with the original as first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    replace(patches, owner, **{name: call})


def returning(value: object) -> Callable[..., Any]:
    return lambda *_, **__: value


@functools.cache
def _submodules(package: str, _: int) -> list[ModuleType]:
    """The second argument is the number of modules, which tells when to look again."""
    prefix = f"{package}."
    return [one for name, one in list(sys.modules.items()) if name.startswith(prefix) and one]
