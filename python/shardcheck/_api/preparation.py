"""What `capture` and `verify` both do before they start any rank."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable

from shardcheck._core.errors import Inconclusive
from shardcheck._core.program import find_program
from shardcheck._launch.job import Framework

Train = Callable[..., object]


def require_installed(framework: Framework) -> None:
    """The program is needed only after the ranks have run, which is late to find it missing."""
    find_program()
    name = framework.name
    if not importlib.util.find_spec(name):
        raise Inconclusive(f"{name} is not installed: pip install 'shardcheck[{name}]'")


def name_of(train: Train) -> str:
    """What a report calls the function. A `functools.partial` goes by the function inside it."""
    return str(getattr(getattr(train, "func", train), "__name__", train))
