"""Ops that only CUDA has kernels for, made from the CPU's."""

from __future__ import annotations

import functools
import itertools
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


def _grouped_product(
    left: Tensor,
    right: Tensor,
    offs: Tensor | None = None,
    bias: None = None,
    out_dtype: Any = None,
) -> Tensor:
    """The CPU's takes no float64. `offs` has where each group ends, in the dim that is not 3D."""
    if offs is None:
        return (left @ right).to(out_dtype or left.dtype)
    groups = [slice(*pair) for pair in itertools.pairwise([0, *offs.tolist()])]
    if left.ndim == right.ndim:
        product = torch.stack([left[:, own] @ right[own] for own in groups])
    else:
        # What lies past the last group is left unwritten on a GPU.
        product = left.new_zeros(left.shape[-2], right.shape[-1])
        for index, own in enumerate(groups):
            if left.ndim == 2:
                product[own] = left[own] @ right[index]
            else:
                product[:, own] = left[index] @ right[:, own]
    return product.to(out_dtype or left.dtype)


def _product_in_type(product: Any, *args: Any, out: Tensor | None = None, **kwargs: Any) -> Tensor:
    """Its last argument is the type of the result, which is no narrower than the factors."""
    *tensors, dtype = args
    result: Tensor = product(*(one.to(dtype) for one in tensors), **kwargs)
    return result if out is None else out.resize_(result.shape).copy_(result)


STAND_INS: dict[Any, Callable[..., Any]] = {
    _aten._scaled_dot_product_flash_attention.default: _flash_attention,
    _aten._scaled_dot_product_flash_attention_backward.default: _flash_attention_backward,
    _aten._grouped_mm.default: _grouped_product,
    _aten.histc.default: _histogram,
    **{
        overload: functools.partial(_product_in_type, product.default)
        for product in (_aten.mm, _aten.bmm, _aten.addmm, _aten.baddbmm)
        for overload in (product.dtype, product.dtype_out)
    },
}
