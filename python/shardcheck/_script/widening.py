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

from shardcheck._script.callers import is_called_by_user

_WIDE = {
    torch.float32: torch.float64,
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.complex64: torch.complex128,
}
_aten = torch.ops.aten
_REAL_DRAWS = ("rand", "randn", "rand_like", "randn_like")
_DRAWS_IN_PLACE = ("uniform_", "normal_")


def widen_policies(patches: ExitStack) -> None:
    """FSDP checks that its buffers have the types of its policy."""
    for policy in (MixedPrecision, MixedPrecisionPolicy):
        patches.enter_context(mock.patch.object(policy, "__init__", _widening(policy.__init__)))


def _widening(initialise: Any) -> Any:
    @functools.wraps(initialise)
    def initialise_wide(*args: Any, **kwargs: Any) -> None:
        initialise(*map(_wide_type, args), **{key: _wide_type(one) for key, one in kwargs.items()})

    return initialise_wide


def _wide_type(value: Any) -> Any:
    return _WIDE.get(value, value) if isinstance(value, torch.dtype) else value


class WideFunctions:
    """What widening must do above the dispatcher, where the script's own words are still seen."""

    def __init__(self, patches: ExitStack) -> None:
        self._asks_for_float64 = False
        patches.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        patches.enter_context(mock.patch.object(torch, "set_default_dtype", self._note_type))

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        named = (*args, kwargs.get("dtype"))
        is_float64 = func is torch.Tensor.double or any(one is torch.float64 for one in named)
        if is_float64 and is_called_by_user():
            self._asks_for_float64 = True
        # A cast to float32 usually returns the tensor itself, and code relies on that. A cast to a
        # narrower type is left to `run_widened`, where it stays a copy.
        if func is torch.Tensor.float:
            func = torch.Tensor.double
        elif func is torch.Tensor.to:
            args = tuple(torch.float64 if one is torch.float32 else one for one in args)
            if kwargs.get("dtype") is torch.float32:
                kwargs = kwargs | {"dtype": torch.float64}
        result = func(*args, **kwargs)
        # Scripts assert that their params are float32. Whatever they make of that type is widened.
        if result is torch.float64 and not self._asks_for_float64 and is_called_by_user():
            return torch.float32
        return result

    def _note_type(self, dtype: torch.dtype) -> None:
        self._asks_for_float64 |= dtype is torch.float64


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
    if "dtype" in kwargs:
        kwargs = kwargs | {"dtype": _wide_type(kwargs["dtype"])}
    # Narrow tensors still come from NumPy and from files. One that is written to must stay itself.
    written = _written_positions(func)
    return func(*(one if at in written else _wide(one) for at, one in enumerate(args)), **kwargs)


def _wide(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(_WIDE[value.dtype]) if value.dtype in _WIDE else value
    if isinstance(value, list) and value and isinstance(value[0], torch.Tensor):
        return [_wide(one) for one in value]
    return _wide_type(value)


@functools.cache
def _written_positions(func: Any) -> frozenset[int]:
    arguments = enumerate(func._schema.arguments)
    return frozenset(at for at, one in arguments if one.is_write or func._opname == "set_")


def widen_in_place(module: torch.nn.Module) -> None:
    """Params and buffers that a file has given the model as they are."""
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.dtype in _WIDE and type(tensor.data) is torch.Tensor:
            tensor.data = tensor.data.to(_WIDE[tensor.dtype])
