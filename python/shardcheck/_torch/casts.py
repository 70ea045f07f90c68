"""Telling whether an op has rounded values to a narrower floating type."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

_NARROW_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def narrowed_types(
    func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: object
) -> list[torch.dtype]:
    """The types of an op's results that are narrower than the values that they are made from.

    No list of ops would do. A cast is `_to_copy`, but `to` under `inference_mode`, and any op casts
    if it is given a `dtype` or writes into a narrower tensor.
    """
    if not isinstance(func, torch._ops.OpOverload) or not _reads_values(func):
        return []
    if not func._schema.is_mutable:
        return _narrower(_floats([result]), _floats(args[:1]))
    named = dict(zip((one.name for one in func._schema.arguments), args, strict=False)) | {**kwargs}
    written = [named.pop(name, None) for name in _written_arguments(func)]
    if func._opname.startswith("_foreach_"):
        # The tensors of a list may differ in type, and each meets only those at its own index.
        lists = [one for one in named.values() if isinstance(one, list | tuple)]
        return [
            dtype
            for index, target in enumerate(written[0])
            for dtype in _narrower(_floats([target]), _floats(one[index] for one in lists))
        ]
    return _narrower(_floats(written[:1]), _floats(named.values()))


@functools.cache
def _reads_values(func: Any) -> bool:
    """Some ops take only a tensor's shape, or its bits."""
    name = func._opname
    takes_shape = name.startswith(("new_", "resize")) or name.endswith("_like")
    return func.namespace == "aten" and not takes_shape and name not in ("view", "set_")


@functools.cache
def _written_arguments(func: Any) -> list[str]:
    return [one.name for one in func._schema.arguments if one.is_write]


def _floats(values: Iterable[object]) -> Iterator[torch.dtype]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _floats(value)
        elif isinstance(value, torch.Tensor) and value.is_floating_point():
            yield value.dtype


def _narrower(results: Iterable[torch.dtype], sources: Iterable[torch.dtype]) -> list[torch.dtype]:
    widest = max((dtype.itemsize for dtype in sources), default=0)
    return [dtype for dtype in results if dtype in _NARROW_TYPES and dtype.itemsize < widest]
