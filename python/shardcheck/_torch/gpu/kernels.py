"""Ops that only CUDA has kernels for, made from the CPU's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shardcheck._torch.gpu.refusals import refuse

_aten = torch.ops.aten


def _flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    if dropout_p:
        refuse("dropout inside the FlashAttention kernel")
    output, logsumexp = _aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, 0.0, is_causal, scale=scale
    )
    seed, unused = torch.zeros(2, dtype=torch.uint64), torch.zeros((), dtype=torch.uint64)
    lengths = query.shape[2], key.shape[2]
    return output, logsumexp.contiguous(), None, None, *lengths, seed, unused, query.new_empty(0)


def _flash_attention_backward(*args: Any, scale: float | None = None) -> Any:
    *tensors, _, _, _, _, dropout_p, is_causal, _, _ = args
    return _aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *(one.contiguous() for one in tensors), dropout_p, is_causal, scale=scale
    )


def _histogram(values: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Routers count their tokens with it, and the CPU's takes no integers."""
    floats = values if values.is_floating_point() else values.double()
    return torch.histc(floats, *args, **kwargs).to(values.dtype)


STAND_INS: dict[Any, Callable[..., Any]] = {
    _aten._scaled_dot_product_flash_attention.default: _flash_attention,
    _aten._scaled_dot_product_flash_attention_backward.default: _flash_attention_backward,
    _aten.histc.default: _histogram,
}
