"""Replacing functions for the rest of a process's life, in modules that may not be imported yet."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

from shardcheck._launch.imports import after_import

# It is given the original function, and then the caller's arguments.
Wrapper = Callable[..., Any]

# They hold no other package's functions on files, and searching them would slow each rank's start.
_UNSEARCHED = ("torch", "sympy", "mpmath", "networkx")

# Some releases of these keep such functions in classes.
_HOLDING_IN_CLASSES = ("pathlib", "glob")

_indexed_modules: set[str] = set()
_holders: dict[int, list[tuple[str, dict[str, Any], str]]] = {}  # By the `id` of a function.


def index_modules() -> None:
    """For the fork server. A rank that searched these modules would copy most of their memory."""
    for module_name, names in _namespaces():
        if module_name in _HOLDING_IN_CLASSES:
            continue
        _indexed_modules.add(module_name)
        for name, value in names.items():
            if callable(value):
                _holders.setdefault(id(value), []).append((module_name, names, name))


def _namespaces() -> Iterator[tuple[str, dict[str, Any]]]:
    """Those of the modules that are not in the index."""
    for name in sys.modules.keys() - _indexed_modules:
        if issubclass(type(module := sys.modules.get(name)), ModuleType):
            yield name, object.__getattribute__(module, "__dict__")  # A lazy one stays unloaded.


class _Function:
    """Like a built-in function, and unlike Python's own, it does not become a class's method."""

    def __init__(self, original: Any, wrapper: Wrapper) -> None:
        functools.update_wrapper(self, original, updated=())
        self._call = functools.partial(wrapper, original)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(self.__dict__["__name__"])


def wrap(module: ModuleType, wrappers: Mapping[str, Wrapper]) -> None:
    """Wrap each `function` or `Class.method` that this release of the module has."""
    replacements: dict[int, object] = {}
    for path, wrapper in wrappers.items():
        *owners, name = path.split(".")
        owner = functools.reduce(lambda outer, inner: getattr(outer, inner, None), owners, module)  # type: ignore[arg-type,return-value]
        if (original := getattr(owner, name, None)) is None:
            continue
        if isinstance(owner, type):
            _wrap_method(owner, name, wrapper)
        else:
            replacements[id(original)] = _Function(original, wrapper)
    if replacements:
        _replace_everywhere(replacements, module.__name__.partition(".")[0])


def _wrap_method(owner: type, name: str, wrapper: Wrapper) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    stored = next(vars(base)[name] for base in owner.__mro__ if name in vars(base))
    setattr(owner, name, staticmethod(method) if isinstance(stored, staticmethod) else method)


def _replace_everywhere(replacements: Mapping[int, object], package: str) -> None:
    """A module that has done `from os import stat` holds the function under a name of its own."""

    def is_searched(module_name: str) -> bool:
        top = module_name.partition(".")[0]
        return top not in _UNSEARCHED or top == package

    for original, replacement in replacements.items():
        for module_name, names, name in _holders.get(original, ()):
            if is_searched(module_name) and id(names.get(name)) == original:
                names[name] = replacement
                _holders.setdefault(id(replacement), []).append((module_name, names, name))
    for module_name, names in _namespaces():
        if not is_searched(module_name):
            continue
        has_classes = module_name in _HOLDING_IN_CLASSES
        if not has_classes and replacements.keys().isdisjoint(map(id, names.values())):
            continue
        for name, value in list(names.items()):
            if id(value) in replacements:
                names[name] = replacements[id(value)]
            elif has_classes and isinstance(value, type):
                for key, held in list(vars(value).items()):
                    held = held.__func__ if isinstance(held, staticmethod) else held
                    if id(held) in replacements:
                        setattr(value, key, replacements[id(held)])


def wrap_on_import(name: str, wrappers: Mapping[str, Wrapper]) -> None:
    after_import(name, lambda module: wrap(module, wrappers))
