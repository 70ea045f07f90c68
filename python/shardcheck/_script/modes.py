"""The modes by which a run of a script sees, and changes, PyTorch's functions and ops."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from shardcheck._script.nominal_types import NominalTypes
from shardcheck._script.op_clues import OpClues
from shardcheck._script.origins import Origins
from shardcheck._script.quiet import as_array, is_readable, unobserved
from shardcheck._script.training import Training
from shardcheck._script.values import digest
from shardcheck._script.widening import run_widened
from shardcheck._torch.autograd import is_in_backward
from shardcheck._torch.plain_ops import PlainOpMode, local_part

_WRITES = ("__iadd__", "__isub__", "__imul__", "__set__", "__setitem__")
_LEAST_MASK = 32  # Smaller masks are too often equal by chance.


class DropoutMasks(PlainOpMode):
    """Records a digest of each mask, in a run as written."""

    def __init__(self, training: Training) -> None:
        super().__init__()
        self._training = training

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if func is torch.ops.aten.bernoulli_.float and not is_in_backward():
            with unobserved():
                mask = as_array(result) if is_readable(result) else None
            if mask is not None and mask.size >= _LEAST_MASK and mask.min() < mask.max():
                self._training.log.add("mask", digest=digest(mask), **self._training.site())
        return result


class WideOps(PlainOpMode):
    def __init__(self, clues: OpClues, types: NominalTypes) -> None:
        super().__init__()
        self._types = types
        self._clues = clues

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = run_widened(func, args, kwargs)
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            self._types.follow(func, args, kwargs, result)
            self._clues.note(func, args, result)
        return result


class Functions(TorchFunctionMode):
    """Sees updates that are made by hand. A widened run also has `origins` and `wide`."""

    def __init__(
        self, training: Training, origins: Origins | None = None, wide: NominalTypes | None = None
    ) -> None:
        super().__init__()
        self._training = training
        self._origins = origins
        self._wide = wide

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        training, kwargs = self._training, kwargs or {}
        name = getattr(func, "__name__", "")
        if training.has_gradients and not training.has_optimizer and args:
            is_write = name in _WRITES or (name.endswith("_") and not name.endswith("__"))
            if is_write and not _sets_gradient(func) and not training.is_in_module:
                self._before_write(args[0])
        result = self._wide.call(func, args, kwargs) if self._wide else func(*args, **kwargs)
        if not self._origins or training.is_updating or is_in_backward():
            return result
        return self._origins.follow(name, args, kwargs, result)

    def _before_write(self, written: Any) -> None:
        with unobserved():
            targets = written if isinstance(written, list | tuple) else [written]
            places = {_address(one) for one in targets if isinstance(one, torch.Tensor)} - {0}
            for slot in self._training.models.slots:
                if not slot.is_buffer and _address(slot.tensor) in places:
                    self._training.before_write_by_hand(slot)


def _sets_gradient(func: Any) -> bool:
    return getattr(func, "__self__", None) is torch.Tensor.grad


def _address(tensor: torch.Tensor) -> int:
    local = local_part(tensor)
    return local.data_ptr() if is_readable(local) and local.layout == torch.strided else 0
