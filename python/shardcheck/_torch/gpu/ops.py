"""Beneath all other modes: running each op on the CPU, and marking where its results belong."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode

from shardcheck._torch.gpu import collectives, generators, kernels
from shardcheck._torch.gpu.devices import gpu_named
from shardcheck._torch.gpu.refusals import refuse
from shardcheck._torch.gpu.residence import HOST, destination, first_gpu, mark, tensors_in

_CPU = torch.device("cpu")


class GpuOps(TorchDispatchMode):
    supports_higher_order_operators = True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if any(issubclass(own, DTensor | AsyncCollectiveTensor) for own in types):
            return NotImplemented  # They come back as ops on plain tensors.
        with torch._C.DisableTorchFunction():
            return _run(func, args, kwargs or {})


def _run(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not isinstance(func, torch._ops.OpOverload):
        return func(*args, **kwargs)
    if func.namespace == "c10d":
        return collectives.carry_out(func, args, kwargs)
    is_fresh, is_random = _traits(func)
    if not is_fresh and not is_random:
        return func(*args, **kwargs)
    gpu = destination.asked
    if (named := gpu_named(kwargs.get("device"))) not in (None, HOST):  # C++ has asked for it.
        gpu, kwargs = named, kwargs | {"device": _CPU}
    if gpu is None:
        gpu = first_gpu(tensors_in(args), destination.implied)
    try:
        if func in kernels.STAND_INS and not _has_no_values(args, kwargs):
            result = kernels.STAND_INS[func](*args, **kwargs)
        elif is_random and not _has_no_values(args, kwargs):
            result = generators.draw(func, args, kwargs, gpu)
        else:
            result = func(*args, **kwargs)
    except NotImplementedError as error:
        if gpu != HOST and "'CPU' backend" in str(error):
            refuse(f"{func.name()}, which has no kernel for the CPU")
        raise
    if gpu != HOST and is_fresh:
        for tensor in tensors_in([result]):
            mark(tensor, gpu)
    return result


@functools.cache
def _traits(func: Any) -> tuple[bool, bool]:
    """Whether an op's results have memory of their own, and whether it draws random numbers."""
    returns = func._schema.returns
    is_fresh = bool(returns) and all(one.alias_info is None for one in returns)
    return is_fresh, torch.Tag.nondeterministic_seeded in func.tags


def _has_no_values(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if device := kwargs.get("device"):
        return bool(device.type == "meta")
    return any(tensor.is_meta or is_fake(tensor) for tensor in tensors_in(args[:1]))
