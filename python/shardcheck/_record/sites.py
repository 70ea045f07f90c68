"""Which line of the user's code is running."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType

from shardcheck._record.writer import Fields

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OWN_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def frames() -> Iterator[FrameType]:
    """The current stack, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def user_site(framework: ModuleType) -> Fields:
    """The `file` and `line` of the innermost frame outside Python, the framework and us."""
    libraries = (_OWN_PACKAGE, framework.__path__[0] + os.sep, "<")
    for frame in frames():
        file = frame.f_code.co_filename
        is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
        if not is_standard and not file.startswith(libraries):
            return {"file": file, "line": frame.f_lineno}
    return {}
