"""Which lines of the user's code are running."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Literal

from shardcheck._record.writer import Fields

_STANDARD_LIBRARY = Path(os.__file__).parent
_OWN_PACKAGE = Path(__file__).parents[1]
_FRAMEWORKS = ("torch", "paddle")
_MOST_FRAMES = 12

Site = tuple[str, int]  # A file and a line.
_Owner = Literal["user", "library", "platform"]  # The last is Python, the framework and us.

_thin_layers = ["typing_extensions", "wrapt", "decorator"]


def frames() -> Iterator[FrameType]:
    """The current stack, innermost first."""
    return _outwards_from(sys._getframe(1))


def is_users_file(file: str) -> bool:
    return _owner_of(file) == "user"


def is_platform_file(file: str) -> bool:
    return _owner_of(file) == "platform"


def user_frames() -> list[Site]:
    """The lines of the user's code that are on the stack, innermost first.

    A thread that runs none of it, such as autograd's, works for the main thread, and gets its
    lines. If the user's code is itself an installed package, the libraries' lines stand in.
    """
    own = sys._getframe(1)
    if sites := _sites_of("user", own):
        return sites
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    return _sites_of("user", main) or _sites_of("library", own) or _sites_of("library", main)


def user_site() -> Fields:
    """The `file` and `line` of the innermost of `user_frames`, and the `library` line beneath."""
    return _site_fields(user_frames())


def call_site() -> Fields:
    """The same, with the nearest of the others as `callers`."""
    sites = user_frames()
    return _site_fields(sites) | ({"callers": sites[1:_MOST_FRAMES] or None} if sites else {})


def look_past(modules: Iterable[str]) -> None:
    """These modules of a library only hand calls on, so their lines are not worth citing."""
    _thin_layers.extend(modules)


def _site_fields(sites: list[Site]) -> Fields:
    if not sites:
        return {}
    fields: Fields = {"file": sites[0][0], "line": sites[0][1]}
    line = None
    for frame in frames():
        owner = _owner_of(frame.f_code.co_filename)
        if owner == "user":
            return fields | ({"library": line} if line else {})
        if owner == "library" and not line and not _is_thin(frame):
            line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return fields


def _is_thin(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(tuple(_thin_layers))


def _outwards_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _sites_of(owner: _Owner, innermost: FrameType | None) -> list[Site]:
    return [
        (frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)
        for frame in _outwards_from(innermost)
        if _owner_of(frame.f_code.co_filename) == owner
    ]


@functools.cache
def _owner_of(file: str) -> _Owner:
    if file.startswith("<"):  # Frozen or generated code.
        return "platform"
    path = Path(file).absolute()
    frameworks = [sys.modules[name].__path__[0] for name in _FRAMEWORKS if name in sys.modules]
    if any(path.is_relative_to(folder) for folder in [str(_OWN_PACKAGE), *frameworks]):
        return "platform"
    if {"site-packages", "dist-packages"} & set(path.parts):
        return "library"
    if path.is_relative_to(_STANDARD_LIBRARY):
        return "platform"
    # `pip install --target .` puts libraries beside the script.
    if sys.argv and path.parent == Path(sys.argv[0]).absolute().parent:
        return "user"
    homes = [home for entry in sys.path if path.is_relative_to(home := Path(entry).absolute())]
    nearest = max(homes, key=lambda home: len(home.parts), default=None)
    return "library" if nearest and _holds_packages(nearest) else "user"


@functools.cache
def _holds_packages(folder: Path) -> bool:
    return any(folder.glob("*.dist-info"))
