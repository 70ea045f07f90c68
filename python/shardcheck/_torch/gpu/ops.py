"""Beneath all other modes: running each op on the CPU, and marking where its results belong."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from shardcheck._torch.gpu import collectives, generators, kernels
from shardcheck._torch.gpu.devices import gpu_named
from shardcheck._torch.gpu.refusals import refuse
from shardcheck._torch.gpu.residence import HOST, destination, first_gpu, mark
from shardcheck._torch.plain_ops import PlainOpMode, has_fresh_results, tensors_in

_CPU = torch.device("cpu")


class GpuOps(PlainOpMode):
    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with torch._C.DisableTorchFunction():
            return _run(func, args, kwargs)


def _run(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if func.namespace == "c10d":
        return collectives.carry_out(func, args, kwargs)
    is_fresh, is_random = _traits(func)
    if not is_fresh and not is_random and func not in kernels.STAND_INS:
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
    return has_fresh_results(func), torch.Tag.nondeterministic_seeded in func.tags


def _has_no_values(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if device := kwargs.get("device"):
        return bool(device.type == "meta")
    return any(tensor.is_meta or is_fake(tensor) for tensor in tensors_in(args[:1]))
