"""CUDA's autocast, made of the CPU's and of the casts that only CUDA's has."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from shardcheck._torch.gpu.patching import wrap

# The functions that have an autocast rule for CUDA and none for the CPU, by what the rule does.
_IN_FLOAT32 = re.compile(
    "__pow__|__rdiv__|__rpow__|__rtruediv__|acos|asin|cosh|cosine_similarity|cumprod|cumsum|dist"
    "|erfinv|exp|expm1|group_norm|interpolate|layer_norm|linalg_(matrix_|vector_)?norm|log|log10"
    "|log1p|log2|log_softmax|logsumexp|norm|normalize|pdist|pow|reciprocal|renorm|rms_norm|rsqrt"
    "|sinh|softmax|softmin|softplus|sum|tan"
)
_IN_LOW_PRECISION = re.compile(
    "addmv|addr|chain_matmul|einsum|linalg_multi_dot|mv|(gru|lstm|rnn_relu|rnn_tanh)_cell"
    "|_scaled_dot_product_flash_attention"
)
_IN_WIDEST = re.compile(
    "addcdiv|addcmul|atan2|bilinear|cross|dot|index_put|scatter_add|tensordot|vdot"
)
_CAST_TYPES = (torch.float16, torch.bfloat16, torch.float32)  # Autocast leaves float64 alone.


def is_any_enabled() -> bool:
    return torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")


def call_on_gpu(func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function of GPU tensors, with the CPU's autocast set as CUDA's is."""
    was_enabled, old_type = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    is_enabled, low = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    has_own_type = kwargs.get("dtype") or kwargs.get("out") is not None
    if is_enabled and not has_own_type and (dtype := _type_for(name, args, low)):
        args = _cast(args, dtype)
        kwargs = {key: _cast(value, dtype) for key, value in kwargs.items()}
    torch.set_autocast_enabled("cpu", is_enabled)
    torch.set_autocast_dtype("cpu", low)
    try:
        return func(*args, **kwargs)
    finally:
        torch.set_autocast_enabled("cpu", was_enabled)
        torch.set_autocast_dtype("cpu", old_type)


def _type_for(name: str, args: Sequence[Any], low: torch.dtype) -> torch.dtype | None:
    if _IN_WIDEST.fullmatch(name):
        is_mixed = any(getattr(one, "dtype", None) == torch.float32 for one in args)
        return torch.float32 if is_mixed else None
    if _IN_FLOAT32.fullmatch(name):
        return torch.float32
    return low if _IN_LOW_PRECISION.fullmatch(name) else None


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(dtype) if value.dtype in _CAST_TYPES else value
    if type(value) in (list, tuple):
        return type(value)(_cast(one, dtype) for one in value)
    return value


def keep_full_precision(patches: ExitStack) -> None:
    """Until `patches` closes, autocast casts nothing and `GradScaler` scales nothing."""

    def make_disabled(make: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)
        self._enabled = False

    wrap(patches, torch.autocast, "__init__", make_disabled)
    wrap(patches, torch.amp.GradScaler, "__init__", make_disabled)
