"""Running a script in float64 and without dropout, whatever types it asks for.

Rounding is then ten orders of magnitude below any fault, and a run on one rank can match the mesh.
"""

from __future__ import annotations

import functools
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.distributed.fsdp import MixedPrecision, MixedPrecisionPolicy

from shardcheck._script.nominal_types import WIDE, mark
from shardcheck._torch.plain_ops import written_arguments

_aten = torch.ops.aten
_POLICIES = (MixedPrecision, MixedPrecisionPolicy)
_REAL_DRAWS = ("rand", "randn", "rand_like", "randn_like")
_DRAWS_IN_PLACE = ("uniform_", "normal_")


def widen_policies(patches: ExitStack) -> None:
    """FSDP checks that its buffers have the types of its policy."""
    for policy in _POLICIES:
        patches.enter_context(mock.patch.object(policy, "__init__", _widening(policy.__init__)))


def is_narrow_policy(value: object) -> bool:
    return issubclass(type(value), _POLICIES) and any(
        _wide_type(field) is not field for field in vars(value).values()
    )


def _widening(initialise: Any) -> Any:
    @functools.wraps(initialise)
    def initialise_wide(*args: Any, **kwargs: Any) -> None:
        initialise(*map(_wide_type, args), **{key: _wide_type(one) for key, one in kwargs.items()})

    return initialise_wide


def _wide_type(value: Any) -> Any:
    return WIDE.get(value, value) if isinstance(value, torch.dtype) else value


def run_widened(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run one op of the dispatcher. Random numbers stay those that the script draws as written."""
    if func.namespace != "aten" or func.is_view:
        return func(*args, **kwargs)
    name = func._opname
    if name in _REAL_DRAWS and _wide_type(kwargs.get("dtype") or torch.float64) is torch.float64:
        return func(*args, **kwargs | {"dtype": torch.float32}).to(torch.float64)
    if name in _DRAWS_IN_PLACE and args[0].dtype is torch.float64 and not args[0].is_meta:
        drawn = func(torch.empty_like(args[0], dtype=torch.float32), *args[1:], **kwargs)
        return args[0].copy_(drawn)
    if func is _aten.bernoulli_.float and args[0].is_floating_point():
        # Every dropout on the CPU draws this mask, and then divides it by its mean.
        func(*args, **kwargs)
        return args[0].fill_(args[1] if len(args) > 1 else 0.5)
    kwargs = {key: _wide_type(one) for key, one in kwargs.items()}
    # Narrow tensors still come from NumPy and from files. One that is written to must stay itself.
    written = range(len(args)) if name == "set_" else written_arguments(func)
    return func(*(one if at in written else _wide(one) for at, one in enumerate(args)), **kwargs)


def _wide(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(WIDE[value.dtype]) if value.dtype in WIDE else value
    if isinstance(value, list) and value and isinstance(value[0], torch.Tensor):
        return [_wide(one) for one in value]
    return _wide_type(value)


def widen_in_place(module: torch.nn.Module) -> None:
    """Params and buffers that a file has given the model as they are."""
    # Megatron's wrapper has a list that is called `buffers`.
    for tensor in (*module.parameters(), *torch.nn.Module.buffers(module)):
        if tensor.dtype in WIDE and type(tensor.data) is torch.Tensor:
            narrow = tensor.dtype
            tensor.data = tensor.data.to(WIDE[narrow])
            mark(tensor, narrow)
