"""Having the kernel refuse each write that has not gone through the view.

Landlock needs no privilege and no namespace, and holds for all processes that this one starts.
"""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterable

from shardcheck._core.system import IS_LINUX

# The same on every architecture; see linux/landlock.h.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
# By the version that brought them: writing, removing and making; moving; truncating.
_RIGHTS = {1: 0b1_1111_1111_0010, 2: 1 << 13, 3: 1 << 14}


def version() -> int:
    """It is 0 if this kernel, or this container, has no Landlock."""
    return max(_call(_CREATE_RULESET, None, 0, _ASK_VERSION), 0) if IS_LINUX else 0


def allow_writes_only_in(folders: Iterable[str]) -> None:
    """Threads that are running already are not held to it."""
    rights = sum(bits for since, bits in _RIGHTS.items() if since <= version())
    ruleset = _checked(_call(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0))
    for folder in folders:
        beneath = os.open(folder, os.O_PATH)
        _checked(_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, beneath), 0))
        os.close(beneath)
    _checked(ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(_call(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _call(*arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)
    return int(ctypes.CDLL(None, use_errno=True).syscall(*words))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "cannot protect the files with Landlock")
    return result
