"""Keeping our own work on tensors out of sight of the modes that watch the script's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch
from torch.utils._python_dispatch import _disable_current_modes

from shardcheck._core.placement import Array
from shardcheck._record.outputs import leaves_of
from shardcheck._torch.accesses import unwatched


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad(), unwatched():
        yield


def as_array(local: torch.Tensor) -> Array:
    """It may share the tensor's memory. NumPy lacks bfloat16, so narrow floats become float32."""
    local = local.detach()
    if local.layout != torch.strided:
        local = local.to_dense()
    if local.is_complex():
        local = torch.view_as_real(local.resolve_conj())
    if local.is_floating_point() and local.dtype != torch.float64:
        local = local.to(torch.float32)
    return local.contiguous().numpy()


def is_readable(local: torch.Tensor) -> bool:
    return (
        type(local) in (torch.Tensor, torch.nn.Parameter)
        and not (local.is_meta or local.is_nested or local.is_quantized)
        and not torch._C._functorch.is_functorch_wrapped_tensor(local)
    )


def nested_tensors(value: object) -> Iterator[torch.Tensor]:
    return (one for one in leaves_of(value) if isinstance(one, torch.Tensor))
