"""A rank's part of a param or buffer: its values, and their positions in the tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, distribute_tensor

from shardcheck._core.errors import Inconclusive
from shardcheck._core.placement import Array
from shardcheck._record.writer import Fields
from shardcheck._script.quiet import as_array, is_readable
from shardcheck._script.values import Store
from shardcheck._torch.gpu.everywhere import with_function_modes
from shardcheck._torch.plain_ops import local_part
from shardcheck.adapters import Master, Shard


@dataclass(eq=False, kw_only=True)
class Slot:
    """`shape` is the tensor's as the script knows it, so a DTensor's is that of the whole.

    Where the script cuts tensors by hand, only the reference can tell: see `layout.py`.
    """

    name: str  # No other slot of this rank has it.
    path: str  # Its name within its model.
    tensor: torch.Tensor  # What an optimizer holds for it.
    shape: tuple[int, ...]
    module: torch.nn.Module | None = None
    is_buffer: bool = False
    positions: Array | None = None  # Row-major; None if the rank has them all.
    holders: list[int] | None = None  # The ranks that a wrapper or a mesh says have this tensor.
    locate: Callable[[], torch.Tensor] | None = None  # Where its values are, if not in `tensor`.
    window: slice | None = (
        None  # Its elements of `tensor`, if that is a flat one of several params.
    )
    is_declared: bool = False  # An adapter has said where it lies.
    is_stale_after_step: bool = False
    master: Slot | None = None  # What an optimizer updates in its place.

    @property
    def kind(self) -> str:
        return "buffer" if self.is_buffer else "loose" if self.module is None else "param"

    def current(self) -> torch.Tensor:
        if self.locate:
            return self.locate()
        if self.is_buffer and self.module is not None:  # A module may replace it by another tensor.
            buffer = self.module._buffers.get(self.path.rpartition(".")[2])
            return self.tensor if buffer is None else buffer
        return self.tensor

    def part_of(self, like_tensor: torch.Tensor) -> torch.Tensor:
        """The slot's share of a gradient or of optimizer state, which are laid out as `tensor`."""
        return like_tensor.view(-1)[self.window] if self.window else like_tensor

    def gradient(self) -> torch.Tensor | None:
        gradient = self.tensor.grad
        return None if gradient is None else self.part_of(gradient)

    def describe(self, tensor: torch.Tensor | None, store: Store) -> Fields:
        """The fields of a `tensor` event for values that are laid out as the slot's; None is 0."""
        if tensor is None:
            tensor = self.current()
            values = np.zeros_like(self._values(tensor))
        else:
            values = self._values(tensor)
        fields: Fields = {"name": self.name, "values": store.put(values)}
        positions = self.positions
        if isinstance(tensor, DTensor):
            positions = positions_of(tensor)
            fields |= _partial_fields(tensor)
        if positions is not None:
            fields["positions"] = store.put(positions)
        return fields

    def overwrite(self, tensor: torch.Tensor, whole: Array) -> None:
        """Give this rank's part of `tensor` its values in `whole`."""
        positions = positions_of(tensor) if isinstance(tensor, DTensor) else self.positions
        values = whole if positions is None else whole.reshape(-1)[positions]
        local = local_part(tensor).data
        if local.layout == torch.strided:
            target = torch.view_as_real(local) if local.is_complex() else local
            target.copy_(torch.from_numpy(np.array(values)).view(target.shape))

    def _values(self, tensor: torch.Tensor) -> Array:
        local = local_part(tensor)
        if not is_readable(local):
            raise Inconclusive(f"the values of `{self.name}`, a {type(local).__name__}, are hidden")
        return as_array(local)


def slot_of(
    name: str, tensor: torch.Tensor, module: torch.nn.Module | None, holders: list[int] | None
) -> Slot:
    shape = (*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape)
    slot = Slot(name=name, path=name, tensor=tensor, shape=shape, module=module, holders=holders)
    if isinstance(tensor, DTensor):
        slot.positions = positions_of(tensor)
        slot.holders = sorted(tensor.device_mesh.mesh.flatten().tolist())
    return slot


def flat_slots(handle: Any, paths: dict[int, str]) -> Iterator[Slot]:
    """The params that FSDP1 has put into one flat param. `paths` has the names of modules."""
    flat = handle.flat_param
    holders = dist.get_process_group_ranks(handle.process_group)
    infos = zip(flat._param_infos, flat._shapes, flat._shard_param_infos, strict=True)
    for index, (info, shape, shard) in enumerate(infos):
        name = f"{paths[id(info.module)]}.{info.param_name}".lstrip(".")
        count, first = shard.numel_in_shard or 0, shard.intra_param_start_idx or 0
        offset = shard.offset_in_shard or 0
        window = slice(offset, offset + count)
        yield Slot(
            name=name,
            path=name,
            tensor=flat._params[index] if handle._use_orig_params else flat,
            shape=tuple(shape),
            module=info.module,
            positions=np.arange(first, first + count),
            holders=holders,
            locate=functools.partial(_in_local_shard, flat, window),
            window=None if handle._use_orig_params else window,
        )


def _in_local_shard(flat: Any, window: slice) -> torch.Tensor:
    shard: torch.Tensor = getattr(flat, "_local_shard", flat.data)
    return shard[window]


def declare(slot: Slot, shard: Shard) -> None:
    slot.name = slot.path = shard.name or slot.name
    slot.shape, slot.holders = tuple(shard.shape), sorted(shard.holders)
    slot.positions = None if shard.positions is None else np.asarray(shard.positions).reshape(-1)
    slot.locate, slot.is_stale_after_step = shard.values, shard.is_stale_after_step
    slot.is_declared = True


def master_of(slot: Slot, master: Master) -> Slot:
    positions = np.arange(math.prod(slot.shape)) if slot.positions is None else slot.positions
    window = slice(master.offset, master.offset + master.count)
    return replace(
        slot,
        tensor=master.tensor,
        positions=positions[master.start : master.start + master.count],
        locate=lambda: master.tensor.data.view(-1)[window],
        window=window,
        master=None,
    )


def positions_of(tensor: DTensor) -> Array | None:
    placements = tuple(Replicate() if one.is_partial() else one for one in tensor.placements)
    return _positions(tuple(tensor.shape), tensor.device_mesh, placements)


@functools.cache
def _positions(shape: tuple[int, ...], mesh: Any, placements: tuple[Any, ...]) -> Array | None:
    if all(one.is_replicate() or mesh.size(dim) == 1 for dim, one in enumerate(placements)):
        return None
    # Cutting the positions as the values were cut leaves every kind of placement to PyTorch.
    numbers = torch.arange(math.prod(shape)).view(shape)
    with torch._C._EnableTorchFunction():  # Only the virtual GPU can move them to the mesh.
        cut = with_function_modes(distribute_tensor, numbers, mesh, placements, src_data_rank=None)
    return as_array(cut._local_tensor).reshape(-1).copy()


def _partial_fields(tensor: DTensor) -> Fields:
    """A partial tensor is the mean of the pieces that share positions, times `partial`."""
    mesh = tensor.device_mesh
    terms = [
        (getattr(one, "reduce_op", None), mesh.size(dim))
        for dim, one in enumerate(tensor.placements)
        if one.is_partial() and mesh.size(dim) > 1
    ]
    return {"partial": math.prod(size for op, size in terms if op == "sum")} if terms else {}
