"""The type that each tensor of a widened run would have as written. Its storage holds the mark.

Scripts and training libraries choose their paths by types, and rely on a cast to copy only if the
type is another. So they are told these, while PyTorch itself sees float64.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from shardcheck._record.sites import is_users_file
from shardcheck._script.callers import caller, module_of
from shardcheck._torch.gpu.patching import replace
from shardcheck._torch.gpu.residence import memories
from shardcheck._torch.plain_ops import has_fresh_results, tensors_in

WIDE = {
    torch.float32: torch.float64,
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.complex64: torch.complex128,
}
_MARK = "_nominal_type"
# By the method that casts to it, and the word for it in `Tensor.type()`.
_CASTS = {
    "float": torch.float32,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "double": torch.float64,
}
_WORDS = {
    torch.float32: "Float",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float64: "Double",
}
# They take their type where no op of the dispatcher could widen it in time.
_TAKE_A_TYPE = ("tensor", "new_tensor", "as_tensor", "view")


def nominal_type(tensor: torch.Tensor) -> torch.dtype:
    with torch._C.DisableTorchFunction():
        if tensor.dtype is not torch.float64:
            return tensor.dtype
    return next((getattr(one, _MARK, torch.float32) for one in memories(tensor)), torch.float32)


def mark(tensor: torch.Tensor, dtype: torch.dtype) -> None:
    NominalTypes.are_mixed |= dtype is not torch.float32
    for memory in memories(tensor):
        setattr(memory, _MARK, dtype)


class NominalTypes:
    """`is_library` says of a module whether it is told the nominal types, as the user's code is."""

    are_mixed = False  # Until they are, all is float32 and no op needs following.

    def __init__(self, patches: ExitStack, is_library: Callable[[str], bool]) -> None:
        self._is_library = is_library
        self._default = torch.float32
        patches.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        replace(
            patches, torch, set_default_dtype=self._set_default, get_default_dtype=self._get_default
        )

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run a function, above the dispatcher, where the script's own words are still seen."""
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, *args)
        is_method = bool(args) and isinstance(args[0], torch.Tensor)
        if is_method and name in _CASTS:
            return self._cast(args[0], _CASTS[name], (torch.float64,), kwargs)
        if is_method and name == "type" and len(args) == 1 and not kwargs:
            word = _WORDS.get(nominal_type(args[0])) if self._is_told() else None
            return func(*args).replace("Double", word or "Double")
        other = args[1] if is_method and name in ("to", "type_as") and len(args) == 2 else None
        if isinstance(other, torch.Tensor) and (like := nominal_type(other)) in _WORDS:
            return self._cast(args[0], like, (other.device, torch.float64), kwargs, is_known=True)
        dtype = next(
            (one for one in (kwargs.get("dtype"), *args) if type(one) is torch.dtype), None
        )
        if dtype not in _WORDS:
            return func(*args, **kwargs)
        is_cast = (
            is_method
            and name in ("to", "type")
            and not isinstance(func, torch._ops.OpOverloadPacket)
        )
        if is_cast or name in _TAKE_A_TYPE:
            args = tuple(torch.float64 if one is dtype else one for one in args)
            kwargs = kwargs | ({"dtype": torch.float64} if "dtype" in kwargs else {})
        if is_cast:
            return self._cast(args[0], dtype, args[1:], kwargs)
        result = func(*args, **kwargs)
        is_new = (
            isinstance(result, torch.Tensor)
            and name != "view"
            and not (is_method and result is args[0])
        )
        if is_new and (self._is_told() if dtype is torch.float64 else name in _TAKE_A_TYPE):
            mark(result, dtype)
        return result

    def follow(self, func: Any, args: Any, kwargs: dict[str, Any], result: object) -> None:
        """After an op of the dispatcher. The arguments are those from before they were widened."""
        dtype = kwargs.get("dtype")
        if not (
            self.are_mixed or dtype in (torch.float16, torch.bfloat16)
        ) or not has_fresh_results(func):
            return
        if dtype not in WIDE:
            floats = [one for one in tensors_in(args) if one.is_floating_point()]
            types = [nominal_type(one) for one in [one for one in floats if one.ndim] or floats]
            dtype = functools.reduce(torch.promote_types, types) if types else self._default
        for tensor in tensors_in([result]):
            if tensor.dtype is torch.float64 and dtype in _WORDS:
                mark(tensor, dtype)

    def _attribute(self, getter: Any, tensor: torch.Tensor, *rest: Any) -> Any:
        value = getter(tensor, *rest)
        if value is torch.float64:
            return nominal_type(tensor) if self._is_told() else value
        # A cast's backward pass, which is no op here, would have given it the param's type.
        if self.are_mixed and value is not None and getter.__self__ is torch.Tensor.grad:
            mark(value, nominal_type(tensor))
        return value

    def _cast(
        self,
        tensor: torch.Tensor,
        dtype: torch.dtype,
        args: Any,
        kwargs: Any,
        *,
        is_known: bool = False,
    ) -> Any:
        # Those who are not told ask for float64 only because another tensor has it.
        if dtype is torch.float64 and not is_known and not self._is_told():
            return tensor.to(*args, **kwargs)
        if nominal_type(tensor) is not dtype and sum(type(one) is bool for one in args) < 2:
            kwargs = kwargs | {"copy": True}
        result = tensor.to(*args, **kwargs)
        if result is not tensor:
            mark(result, dtype)
        return result

    def _is_told(self) -> bool:
        frame = caller()
        return is_users_file(frame.f_code.co_filename) or self._is_library(module_of(frame))

    def _set_default(self, dtype: torch.dtype) -> None:
        is_restoring = dtype is torch.float64 and not self._is_told()
        self._default = torch.float32 if is_restoring else dtype
        NominalTypes.are_mixed |= self._default is not torch.float32

    def _get_default(self) -> torch.dtype:
        return self._default if self._is_told() else torch.float64
