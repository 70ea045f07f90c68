"""On which GPU each tensor is meant to be. Its storage holds the mark, so views share it."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

import torch
from torch._C import _functorch

from shardcheck._torch.plain_ops import tensors_in

HOST = -1  # In place of a GPU's index, as `Tensor.get_device` has it.

_MARK = "_virtual_gpu"
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class _Destination(threading.local):
    """Where the function that is running puts new tensors, which its ops cannot tell."""

    asked: int | None = None  # By a `device` argument, which holds for all of its results.
    implied = HOST  # By its tensors. It holds for ops that are given none.


destination = _Destination()


def memories(tensor: torch.Tensor) -> list[Any]:
    """The objects that stand for a tensor's memory, and can be given attributes."""
    with torch._C.DisableTorchFunction():
        if type(tensor) not in _PLAIN and hasattr(tensor, "__tensor_flatten__"):
            inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
            return [one for part in tensors_in(inner) for one in memories(part)]
        if _functorch.is_functorch_wrapped_tensor(tensor):
            return memories(_functorch.get_unwrapped(tensor))
        if not tensor.is_cpu:
            return []
        return [tensor.untyped_storage() if torch._C._has_storage(tensor) else tensor]


def gpu_of_memory(memory: object) -> int:
    return getattr(memory, _MARK, HOST)


def mark_memory(memory: object, gpu: int) -> None:
    setattr(memory, _MARK, gpu)


def gpu_of(tensor: torch.Tensor) -> int:
    """The index of the tensor's GPU, or `HOST`."""
    for memory in memories(tensor):
        return getattr(memory, _MARK, HOST)
    return HOST


def is_on_gpu(tensor: torch.Tensor) -> bool:
    return gpu_of(tensor) != HOST


def mark(tensor: torch.Tensor, gpu: int) -> None:
    for memory in memories(tensor):
        setattr(memory, _MARK, gpu)


def first_gpu(tensors: Iterable[torch.Tensor], default: int = HOST) -> int:
    """Where a result of these tensors belongs, or `default` if there are none."""
    for tensor in tensors:
        default = gpu_of(tensor)
        if default != HOST:
            break
    return default
