"""Which bytes of which storages an op or a call reads and writes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from shardcheck._record.timeline import Footprint
from shardcheck._torch.call_sizes import CallTensors
from shardcheck._torch.plain_ops import tensors_in, written_arguments

_READS_INTO_PYTHON = ("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose")
_USUAL_NAMES = {"_local_scalar_dense": "item", "_to_copy": "to"}


class Use(NamedTuple):
    storage: torch.UntypedStorage
    tensor: torch.Tensor
    writes: bool


def storage_key(storage: torch.UntypedStorage) -> int:
    return int(storage._cdata)


def tensors_with_memory(values: Iterable[object]) -> Iterator[torch.Tensor]:
    for tensor in tensors_in(values):
        if torch._C._has_storage(tensor) and not (tensor.is_meta or tensor.is_nested):
            yield tensor


def storages_in(values: Iterable[object]) -> Iterator[torch.UntypedStorage]:
    return (tensor.untyped_storage() for tensor in tensors_with_memory(values))


def uses_of(values: Iterable[object], *, writes: bool) -> list[Use]:
    return [Use(tensor.untyped_storage(), tensor, writes) for tensor in tensors_with_memory(values)]


def footprint_of(tensor: torch.Tensor) -> Footprint:
    width = tensor.element_size()
    offset = int(tensor.storage_offset()) * width
    if tensor.is_contiguous() or not tensor.numel():
        return Footprint(offset, tensor.numel() * width)
    run = 1
    repeats: list[tuple[int, int]] = []
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if stride == run and not repeats:
            run *= size
        elif stride and size > 1:
            repeats.append((size, stride * width))
    return Footprint(offset, run * width, tuple(repeats))


def name_of(func: Any) -> str:
    """As the user's code has it, where the op's own name would say little."""
    return str(_USUAL_NAMES.get(func._opname, func._opname))


def is_unfilled(func: Any) -> bool:
    """Whether the op allocates its result, and leaves in it whatever was there."""
    return str(func._opname).removeprefix("new_").startswith("empty")


def reads_into_python(func: Any) -> bool:
    return func._opname in _READS_INTO_PYTHON


def uses_of_op(
    func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: object
) -> tuple[list[Use], list[Use]]:
    """The op's uses of its arguments, and the results that it has allocated."""
    if _changes_only_metadata(func):
        return [], []
    written = written_arguments(func)
    uses = [
        use
        for name, value in (*enumerate(args), *kwargs.items())
        for use in uses_of([value], writes=name in written or name in written.values())
    ]
    known = {storage_key(use.storage) for use in uses}
    new = [use for use in uses_of([result], writes=True) if storage_key(use.storage) not in known]
    if _takes_only_shapes(func):
        return [use for use in uses if use.writes], new
    # What is left makes views, or asks for a property.
    return uses if new or written or reads_into_python(func) else [], new


@functools.cache
def _changes_only_metadata(func: Any) -> bool:
    return torch.Tag.inplace_view in func.tags or func._opname in ("record_stream", "set_data")


@functools.cache
def _takes_only_shapes(func: Any) -> bool:
    return bool(func._opname.startswith("new_") or func._opname.endswith("_like"))


def uses_of_call(call: CallTensors, *, is_root: bool) -> list[tuple[Use, Footprint]]:
    kind = call.kind
    if kind == "barrier":
        return []
    if call.outputs is call.inputs:
        writes = {"send": False, "broadcast": not is_root, "reduce": is_root}.get(kind, True)
        return [(use, footprint_of(use.tensor)) for use in uses_of(call.outputs, writes=writes)]
    read = [(use, footprint_of(use.tensor)) for use in uses_of(call.inputs, writes=False)]
    written = []
    for output in uses_of(call.outputs, writes=True):
        parts = [footprint_of(output.tensor)]
        # In place, an all-gather leaves this rank's own piece as it is.
        for use, piece in read if kind == "all_gather" else []:
            if use.storage is output.storage:
                parts = [rest for part in parts for rest in _without(part, piece)]
        written += [(output, part) for part in parts]
    return written + read


def _without(whole: Footprint, piece: Footprint) -> list[Footprint]:
    before = piece.offset - whole.offset
    after = whole.bytes - before - piece.bytes
    if whole.repeats or piece.repeats or before < 0 or after < 0:
        return [whole]
    return [Footprint(whole.offset, before), Footprint(piece.offset + piece.bytes, after)]
