"""Letting code that asks for CUDA devices run on the CPU, in a process that the launcher owns."""

from __future__ import annotations

import functools
import re
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode


def run_cuda_on_cpu(patches: ExitStack) -> None:
    """Until `patches` closes, whatever is put on a CUDA device stays on the CPU."""
    make_mesh = DeviceMesh.__init__
    make_ddp = DistributedDataParallel.__init__

    @functools.wraps(make_mesh)
    def make_cpu_mesh(self: DeviceMesh, device_type: str, *args: Any, **kwargs: Any) -> None:
        make_mesh(self, _on_cpu(device_type, may_be_index=False), *args, **kwargs)

    @functools.wraps(make_ddp)
    def make_cpu_ddp(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        # On the CPU, DDP refuses `device_ids` and `output_device`, its next two arguments.
        kwargs.pop("device_ids", None)
        kwargs.pop("output_device", None)
        make_ddp(self, module, *([None] * len(args[:2])), *args[2:], **kwargs)

    patches.enter_context(mock.patch.object(torch.cuda, "set_device", lambda *_, **__: None))
    patches.enter_context(mock.patch.object(torch.cuda, "synchronize", lambda *_, **__: None))
    patches.enter_context(mock.patch.object(torch.cuda, "current_device", lambda: 0))
    patches.enter_context(mock.patch.object(DeviceMesh, "__init__", make_cpu_mesh))
    patches.enter_context(mock.patch.object(DistributedDataParallel, "__init__", make_cpu_ddp))
    patches.enter_context(_CudaAsCpu())


def _on_cpu(value: Any, *, may_be_index: bool) -> Any:
    if isinstance(value, str | torch.device) and re.fullmatch(r"cuda(:\d+)?", str(value)):
        return "cpu"
    return "cpu" if may_be_index and type(value) is int else value


class _CudaAsCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("cuda", "pin_memory"):
            return args[0]
        if name in ("to", "_parse_to"):
            args = tuple(_on_cpu(arg, may_be_index=True) for arg in args)
        kwargs = dict(kwargs or {})
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"], may_be_index=True)
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        return func(*args, **kwargs)
