"""Which ops make the host wait for a GPU's current stream, and which copies leave it running on."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from shardcheck._torch.footprints import footprint_of, reads_into_python, tensors_with_memory
from shardcheck._torch.gpu import memory
from shardcheck._torch.gpu.residence import HOST, destination, first_gpu, gpu_of


class HostSync(NamedTuple):
    waits_for: int | None = None  # The GPU.
    pinned: Sequence[torch.UntypedStorage] = ()  # The stream still uses these after the op returns.


_NONE = HostSync()


@functools.cache
def may_cross_devices(func: Any) -> bool:
    return any(one.name == "non_blocking" for one in func._schema.arguments)


def of_op(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: object) -> HostSync:
    if may_cross_devices(func):
        return _of_copy(func, args, kwargs, result)
    if func._opname == "lift_fresh":  # `torch.tensor(data, device=...)` makes a blocking copy.
        gpu = destination.asked
    elif _may_need_values(func) and _needs_values(func._opname, args, kwargs):
        gpu = first_gpu(tensors_with_memory(args))
    else:
        return _NONE
    return _NONE if gpu == HOST else HostSync(gpu)


@functools.cache
def _may_need_values(func: Any) -> bool:
    """The host needs a tensor's values to return one, or to learn the size of a result."""
    is_sized_by_values = torch.Tag.dynamic_output_shape in func.tags
    return is_sized_by_values or reads_into_python(func) or "index_put" in func._opname


def _needs_values(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if "index" in name:  # A mask is turned into indices.
        return any(one.dtype in (torch.bool, torch.uint8) for one in tensors_with_memory(args[1:2]))
    return kwargs.get("output_size") is None


def _of_copy(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: object) -> HostSync:
    is_in_place = func._schema.is_mutable
    targets = tensors_with_memory(args[:1] if is_in_place else [result])
    sources = tensors_with_memory(args[1:2] if is_in_place else args[:1])
    named = dict(zip((one.name for one in func._schema.arguments), args, strict=False))
    is_non_blocking = named.get("non_blocking") or kwargs.get("non_blocking")
    waits_for, pinned = None, []
    for target, source in zip(targets, sources, strict=False):
        to_host = gpu_of(target) == HOST
        if to_host == (gpu_of(source) == HOST):
            continue
        on_host, on_gpu = (target, source) if to_host else (source, target)
        if is_non_blocking and to_host and not is_in_place:
            memory.mark_pinned(target)  # PyTorch allocates such a result so.
        # Other memory goes through a buffer: the host fills it at once, or waits to empty it.
        if is_non_blocking and memory.is_pinned(on_host) and not footprint_of(on_host).repeats:
            pinned.append(on_host.untyped_storage())
        elif to_host or not is_non_blocking:
            waits_for = gpu_of(on_gpu)
    return HostSync(waits_for, pinned)
