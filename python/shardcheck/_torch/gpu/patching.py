"""Replacing PyTorch's functions, under all the names by which it exports them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import ModuleType
from typing import Any
from unittest import mock

# The names in libraries that were imported before a run was set up, by the `id` of their values.
_imported_names: dict[int, list[tuple[dict[str, Any], str]]] = {}


def note_importers(namespaces: Iterable[dict[str, Any]]) -> None:
    """What these modules have imported by name is replaced in them too, from now on."""
    for names in namespaces:
        for name, value in names.items():
            if callable(value):
                _imported_names.setdefault(id(value), []).append((names, name))


def replace_name(patches: ExitStack, owner: Any, name: str, stand_in: object) -> None:
    """Set one attribute, as if that had been done before any library imported it."""
    original = getattr(owner, name, None)
    patches.enter_context(mock.patch.object(owner, name, stand_in, create=True))
    for names, alias in _imported_names.get(id(original), ()):
        if names.get(alias) is original:
            names[alias] = stand_in
            patches.callback(names.__setitem__, alias, original)
            _imported_names.setdefault(id(stand_in), []).append((names, alias))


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
        replace_name(patches, owner, name, stand_in)
        for holder in holders if callable(original) else []:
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
