"""Following the narrowest floating type that each tensor's values have been rounded to."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from shardcheck._torch.plain_ops import tensors_in, written_arguments

_NARROW_TYPES = (torch.float32, torch.float16, torch.bfloat16)  # From the finest to the coarsest.
_MOVING_OPS = (
    "cat",
    "stack",
    "clone",
    "index",
    "index_select",
    "gather",
    "repeat",
    "copy_",
    "_to_copy",
    "to",
)


class Precisions:
    """What is computed from rounded values is no more precise than they are, whatever its type.

    It is kept for each storage, so that views share it, and it never becomes finer again.
    """

    def __init__(self) -> None:
        self._of_storage: weakref.WeakKeyDictionary[Any, torch.dtype] = weakref.WeakKeyDictionary()

    def of(self, tensor: torch.Tensor) -> torch.dtype:
        return _coarsest([tensor.dtype, *self._inherited([tensor])]) or torch.float64

    def note_op(
        self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: object
    ) -> list[torch.dtype]:
        """Return the types of the results that are narrower than the values they are made from.

        No list of ops would do. A cast is `_to_copy`, but `to` under `inference_mode`, and any op
        casts if it is given a `dtype` or writes into a narrower tensor.
        """
        if not isinstance(func, torch._ops.OpOverload) or not _reads_values(func):
            return []
        narrowed: list[torch.dtype] = []
        for targets, sources, operands in _flows(func, args, kwargs, result):
            inherited = self._inherited(operands)
            widest = max((one.dtype.itemsize for one in sources), default=0)
            for target in targets:
                is_cast = target.dtype in _NARROW_TYPES and target.dtype.itemsize < widest
                narrowed += [target.dtype] if is_cast else []
                # A table of constants comes out the same on every rank, however narrow it is.
                is_exact = not (is_cast or inherited or (operands and _depends_on_order(func)))
                if not is_exact:
                    self._lower(target, [target.dtype, *inherited])
        return narrowed

    def note_call(self, args: Sequence[Any]) -> None:
        """What the other ranks send is taken to be as precise as what this one does."""
        tensors = list(_floats(args))
        inherited = self._inherited(tensors)
        for tensor in tensors:
            self._lower(tensor, [tensor.dtype, *inherited])

    def _inherited(self, tensors: Iterable[torch.Tensor]) -> list[torch.dtype]:
        if not self._of_storage:
            return []
        storages = (storage for storage in map(_storage, tensors) if storage is not None)
        return [dtype for dtype in map(self._of_storage.get, storages) if dtype]

    def _lower(self, tensor: torch.Tensor, dtypes: Iterable[torch.dtype]) -> None:
        if (dtype := _coarsest(dtypes)) and (storage := _storage(tensor)) is not None:
            self._of_storage[storage] = _coarsest([dtype, *self._inherited([tensor])]) or dtype


def _flows(
    func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: object
) -> Iterator[tuple[list[torch.Tensor], list[torch.Tensor], list[torch.Tensor]]]:
    """Each set of an op's results, the operands that they may be a cast of, and all operands."""
    named = dict(zip(_argument_names(func), args, strict=False)) | {**kwargs}
    written = [named.pop(name, None) for name in written_arguments(func).values()]
    if func._opname.startswith("_foreach_"):
        # The tensors of a list may differ in type, and each meets only those at its own index.
        lists = [one for one in named.values() if isinstance(one, list | tuple)]
        shared = list(_floats(one for one in named.values() if isinstance(one, torch.Tensor)))
        targets: Any = written[0] if written else result
        for index, target in enumerate(targets):
            own = list(_floats(one[index] for one in lists))
            yield list(_floats([target])), own if written else [], own + shared
        return
    operands = list(_floats(named.values()))
    if written:
        yield list(_floats(written[:1])), operands, operands
        yield list(_floats([*written[1:], result])), [], operands
    else:
        yield list(_floats([result])), list(_floats(args[:1])), operands
    # A batch norm writes to its statistics, though its schema may not say so.
    if named.get("running_mean") is not None and named.get("training"):
        yield list(_floats([named["running_mean"], named.get("running_var")])), [], operands


def _coarsest(dtypes: Iterable[torch.dtype]) -> torch.dtype | None:
    narrow = (dtype for dtype in dtypes if dtype in _NARROW_TYPES)
    return max(narrow, key=_NARROW_TYPES.index, default=None)


def _storage(tensor: torch.Tensor) -> Any:
    if tensor.layout == torch.sparse_coo:
        with torch._C._DisableTorchDispatch():
            return tensor._values().untyped_storage()
    return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


@functools.cache
def _depends_on_order(func: Any) -> bool:
    """Whether the op may add up elements, which a shard does in another order than the whole."""
    return not (func.is_view or torch.Tag.pointwise in func.tags or func._opname in _MOVING_OPS)


@functools.cache
def _argument_names(func: Any) -> list[str]:
    return [one.name for one in func._schema.arguments]


@functools.cache
def _reads_values(func: Any) -> bool:
    """Some ops take only a tensor's shape, or its bits."""
    name = func._opname
    takes_shape = name.startswith(("new_", "resize")) or name.endswith("_like")
    return not takes_shape and name not in ("view", "set_")


def _floats(values: Iterable[object]) -> Iterator[torch.Tensor]:
    return (one for one in tensors_in(values) if one.is_floating_point() or one.is_complex())
