"""`torch.cuda.FloatTensor` and its kin."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from shardcheck._torch.gpu.patching import replace, wrap
from shardcheck._torch.gpu.residence import is_on_gpu

_KINDS = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


class _GpuTensorType(type):
    is_cuda = True
    on_host: Any
    dtype: torch.dtype

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return cls.on_host(*args).cuda(device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.on_host) and is_on_gpu(instance)


def parse(tensor_type: Any) -> tuple[torch.dtype, bool]:
    """The element type of such a class, or of its name, and whether it is CUDA's."""
    if tensor_type is torch.Tensor:
        return torch.get_default_dtype(), False
    if isinstance(tensor_type, str):
        module, _, name = tensor_type.rpartition(".")
        tensor_type = getattr(torch.cuda if module == "torch.cuda" else torch, name)
    return tensor_type.dtype, tensor_type.is_cuda


def _set_default(set_type: Callable[[Any], None], tensor_type: Any) -> None:
    dtype, is_cuda = parse(tensor_type)
    torch.set_default_dtype(dtype)
    torch.set_default_device("cuda" if is_cuda else None)


def install(patches: ExitStack) -> None:
    for name in (f"{kind}Tensor" for kind in _KINDS):
        on_host = getattr(torch, name)
        members = {"on_host": on_host, "dtype": on_host.dtype, "__module__": "torch.cuda"}
        replace(patches, torch.cuda, **{name: _GpuTensorType(name, (), members)})
    wrap(patches, torch, "set_default_tensor_type", _set_default)
