"""Telling the fork that makes a rank from those that the user's code makes."""

from __future__ import annotations

import os
import random
from collections.abc import Callable

_is_making_rank = False


def at_users_fork(**hooks: Callable[[], object]) -> None:
    """It takes the hooks that `os.register_at_fork` does."""

    def unless_making_rank(hook: Callable[[], object]) -> Callable[[], object]:
        return lambda: _is_making_rank or hook()

    os.register_at_fork(**{when: unless_making_rank(hook) for when, hook in hooks.items()})


def fork_rank() -> int:
    """As `os.fork`, but the child goes on as if it were this process."""
    global _is_making_rank
    state = random.getstate()  # Python seeds it anew in a child.
    _is_making_rank = True
    try:
        return os.fork()
    finally:
        _is_making_rank = False
        random.setstate(state)
