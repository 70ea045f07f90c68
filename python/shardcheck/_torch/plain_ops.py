"""What all of our dispatch modes share: ops on plain tensors, and their arguments."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode


class PlainOpMode(TorchDispatchMode):
    """Runs each op once DTensor has made it one on this rank's own tensors."""

    supports_higher_order_operators = True

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if types and is_distributed(types):
            return NotImplemented
        if not isinstance(func, torch._ops.OpOverload):
            return func(*args, **kwargs or {})
        return self.run(func, args, kwargs or {})


def is_distributed(types: Iterable[type]) -> bool:
    """If a mode declines an op on such tensors, it comes back as ops on plain ones."""
    return any(issubclass(own, DTensor | AsyncCollectiveTensor) for own in types)


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """The plain tensor that holds this rank's values. A call that is bringing them is awaited."""
    if isinstance(tensor, DTensor):
        tensor = tensor._local_tensor
    return tensor.wait() if isinstance(tensor, AsyncCollectiveTensor) else tensor


def tensors_in(values: Iterable[object]) -> Iterator[torch.Tensor]:
    """Those among the arguments or results of an op."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple) and not _is_list_of_numbers(value):
            yield from tensors_in(value)


def _is_list_of_numbers(value: Any) -> bool:
    return type(value) is list and bool(value) and isinstance(value[0], int | float)


@functools.cache
def written_arguments(func: Any) -> Mapping[int, str]:
    """The names of the arguments that an op writes to, by their positions."""
    return {at: one.name for at, one in enumerate(func._schema.arguments) if one.is_write}


@functools.cache
def has_fresh_results(func: Any) -> bool:
    """Whether an op's results have memory of their own."""
    returns = func._schema.returns
    return bool(returns) and all(one.alias_info is None for one in returns)
