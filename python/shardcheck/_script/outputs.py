"""Recording what goes into a model, and a sketch of what its modules return.

A sketch has one number for each row of a tensor, which changes if any element of the row does. It
is small, and rows can be matched whatever their order and whichever rank had them.
"""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import numpy as np
import torch
from torch.distributed.tensor import DTensor

from shardcheck._core.placement import Array
from shardcheck._script.models import Member, Model
from shardcheck._script.quiet import as_array, is_readable, nested_tensors
from shardcheck._script.training import Training, Watcher
from shardcheck._script.values import digest
from shardcheck._torch.plain_ops import local_part


class InputRecorder(Watcher):
    """Digests tell which ranks gave their models the same data."""

    def __init__(self, training: Training) -> None:
        self._log = training.log

    def before_call(self, member: Member, args: Any, kwargs: Any) -> None:
        parts = (local_part(one) for one in nested_tensors([args, kwargs]))
        digests = [digest(as_array(one)) for one in parts if is_readable(one)]
        self._log.add("input", digest="".join(one[:16] for one in digests), **member.site)


class OutputRecorder(Watcher):
    """Inner modules only locate a fault, so they are sketched in their model's first step alone."""

    def __init__(self, training: Training) -> None:
        self._log = training.log
        self._first_steps: dict[int, int] = {}

    def on_model(self, model: Model) -> None:
        self._first_steps |= {id(member): self._log.step for member in model.members}

    def after_call(self, member: Member, output: object, *, is_outermost: bool) -> None:
        tensors = [one for one in nested_tensors(output) if one.requires_grad]
        if is_outermost:
            # By its layers, a pipeline's stage is not taken for the whole model.
            model = _layers_digest(member.module)
            for index, tensor in enumerate(tensors):
                name = f"{member.name or 'output'}()" + (f"[{index}]" if index else "")
                self._add(name, tensor, member, final=model)
        elif member.name and self._first_steps[id(member)] == self._log.step:
            for tensor in tensors[:1]:
                self._add(f"{member.name}()", tensor, member)

    def _add(self, name: str, tensor: torch.Tensor, member: Member, **more: object) -> None:
        if not tensor.ndim or not tensor.numel() or tensor.is_complex():
            return
        # A vector's rows are its elements, and an image's are whole samples.
        leading = 1 if tensor.ndim in (1, 4, 5) else tensor.ndim - 1
        if isinstance(tensor, DTensor):
            cuts = (
                getattr(one, "dim", leading) for one in tensor.placements if not one.is_replicate()
            )
            if any(dim >= leading for dim in cuts):
                return
        local = local_part(tensor)
        if not is_readable(local) or not local.numel():
            return
        values = as_array(local)
        rows = np.nan_to_num(
            values.reshape(-1, int(np.prod(values.shape[leading:]))), posinf=0, neginf=0
        )
        sketch = self._log.store.put(rows @ _weights(rows.shape[1]))
        shape = values.shape
        self._log.add("output", name=name, values=sketch, shape=shape, **more, **member.site)


def _layers_digest(module: torch.nn.Module) -> str:
    kinds = sorted(type(one).__name__ for one in module.modules() if not one._modules)
    return hashlib.sha256(" ".join(kinds).encode()).hexdigest()[:16]


@functools.cache
def _weights(count: int) -> Array:
    return np.random.default_rng(0).uniform(0.5, 1.5, count) * (-1) ** np.arange(count)
