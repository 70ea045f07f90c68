"""Finding the adapters of the libraries that a script imports, and asking them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from torch.nn import Module

from shardcheck._core.errors import Inconclusive
from shardcheck._launch.imports import after_import
from shardcheck._record.sites import look_past
from shardcheck._script.values import ValueLog
from shardcheck._torch.gpu.patching import wrap
from shardcheck.adapters import Adapter


@dataclass
class _Library:
    label: str  # "deepspeed 0.20.4"
    adapter: Adapter | None = None
    obstacle: str = ""  # Why it has none.


class Libraries:
    """A library that is only imported, as Transformers imports DeepSpeed, changes nothing."""

    def __init__(self, log: ValueLog, patches: contextlib.ExitStack) -> None:
        self.on_adapter: list[Callable[[Adapter], None]] = []
        self._log = log
        self._patches = patches
        self._libraries: dict[str, _Library] = {}  # By its top package.

    def install(self, adapters: Mapping[str, str]) -> None:
        for module, target in adapters.items():
            after_import(module, functools.partial(self._load, target))

    def has_module(self, name: str) -> bool:
        return name.partition(".")[0] in self._libraries

    def ask(self, method: str, *args: Any) -> list[Any]:
        """What all adapters yield."""
        answers = []
        for library in self._libraries.values():
            if library.adapter:
                with _understanding(library):
                    answers += getattr(library.adapter, method)(*args)
        return answers

    def child_name(self, parent: Module, key: str) -> str:
        for library in self._libraries.values():
            with _understanding(library):
                if library.adapter and (name := library.adapter.child_name(parent, key)) != key:
                    return name
        return key

    def note_use(self, user: object) -> None:
        """The script trains with this object, whose class may be a library's."""
        for package in {one.__module__.partition(".")[0] for one in type(user).__mro__}:
            if library := self._libraries.get(package):
                if library.obstacle:
                    self._log.clue("doubt", why=library.obstacle)
                elif library.adapter and library.adapter.steppers:
                    self._log.clue("adapter", name=library.label)

    def _load(self, target: str, module: ModuleType) -> None:
        package = module.__name__.partition(".")[0]
        release = _release_of(module)
        library = self._libraries[package] = _Library(f"{package} {release}")
        try:
            with _understanding(library):
                adapter: Adapter = pkgutil.resolve_name(target)()
                first, last = map(_numbers, adapter.releases)
                if not first <= _numbers(release)[: len(last)] <= last:
                    raise ValueError("it knows the releases {} to {}".format(*adapter.releases))
                for owner, _ in adapter.steps():
                    wrap(self._patches, owner, "__init__", functools.partial(_enrol, adapter))
                for listener in self.on_adapter:
                    listener(adapter)
        except Inconclusive as reason:
            library.obstacle = str(reason)
        else:
            look_past(adapter.thin_layers)
            for files in adapter.known_races:
                self._log.clue("known-race", names=files)
            library.adapter = adapter


@contextlib.contextmanager
def _understanding(library: _Library) -> Iterator[None]:
    """An adapter reads a library's insides, so any failure of its own means that they differ."""
    try:
        yield
    except Exception as error:
        raise Inconclusive(
            f"values are not checked, as the adapter does not understand {library.label} "
            f"({type(error).__name__}: {error})"
        ) from error


def _enrol(
    adapter: Adapter, make: Callable[..., None], made: object, /, *args: Any, **kwargs: Any
) -> None:
    make(made, *args, **kwargs)
    if not any(one is made for one in adapter.steppers):
        adapter.steppers.append(made)


def _release_of(module: ModuleType) -> str:
    top = importlib.import_module(module.__name__.partition(".")[0])
    return str(getattr(module, "__version__", None) or getattr(top, "__version__", "0"))


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)]
