"""Sending the user's function to the ranks, closures and lambdas too."""

from __future__ import annotations

import io
import marshal
import sys
from types import CodeType, FunctionType
from typing import Any

import cloudpickle


def _is_in_main_script(value: object) -> bool:
    """Each rank imports the main script anyway, so what that defines can go by name."""
    main = sys.modules["__main__"]
    is_package = getattr(main, "__spec__", None) and str(main.__file__).endswith("__main__.py")
    if is_package or not hasattr(main, "__file__") or not isinstance(value, FunctionType | type):
        return False
    return value.__module__ == "__main__" and getattr(main, value.__qualname__, None) is value


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which findings need.
            return marshal.loads, (marshal.dumps(value),)
        return NotImplemented if _is_in_main_script(value) else super().reducer_override(value)


def pickled(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()
