"""Seeing when a NumPy array that shares a tensor's memory is read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils._pytree import tree_map_only

_READERS = (
    *("__getitem__", "__iter__", "__repr__", "__str__", "__float__", "__int__", "__index__"),
    *("__bool__", "__reduce_ex__", "astype", "copy", "item", "tobytes", "tolist"),
)


class WatchedArray(np.ndarray[Any, Any]):
    """`tensor.numpy()` reads nothing, and code may take the array before it waits for a copy."""

    on_read: Callable[[], None] | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.on_read = getattr(source, "on_read", None)

    def read(self) -> np.ndarray[Any, Any]:
        if self.on_read:
            self.on_read()
        return self.view(np.ndarray)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return _on_plain_arrays(getattr(ufunc, method), args, kwargs)

    def __array_function__(self, func: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return _on_plain_arrays(func, args, kwargs)


def _on_plain_arrays(function: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(WatchedArray, WatchedArray.read, (args, kwargs))
    return function(*args, **kwargs)


def _reading(name: str) -> Callable[..., Any]:
    return lambda array, *args, **kwargs: getattr(array.read(), name)(*args, **kwargs)


for _name in _READERS:
    setattr(WatchedArray, _name, _reading(_name))
