"""Following the values that capture makes up, to the lines at which Python acts on them.

Each tensor's memory is marked with the degree to which a size or a branch that came from it would
rely on them. After one step every param has some in it, so a model's data are told apart from
the counts, flags and single numbers by which ranks steer each other.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from shardcheck._core.errors import Inconclusive
from shardcheck._launch.reliance import Degree, Reliance
from shardcheck._record.sites import frames, user_frames
from shardcheck._torch.gpu import run_everywhere
from shardcheck._torch.gpu.residence import memories
from shardcheck._torch.plain_ops import PlainOpMode, tensors_in, written_arguments

_MARK = "_made_up"
_FEW = 8  # A floating tensor with more elements than this is a model's data.
_PLUMBING = ("shardcheck.", "torch._", "torch.overrides", "torch.utils._")
# These read what they receive only to check it, or in ways that `fake_results` provides for.
_PROVIDED_FOR = (
    "torch.autograd",
    "torch.distributed.distributed_c10d",
    "torch.distributed.pipelining",
    "torch.distributed.tensor._random",
    "torch.distributed.utils",
    "torch.nn.modules._functions",
)
_OVERWRITING = ("copy_", "fill_", "zero_")


class _Rank:
    save: Callable[[Reliance], None] | None = None
    degree = 0


def follow(folder: Path, rank: int, patches: ExitStack) -> None:
    """Until `patches` closes, leave word in `folder` whenever this rank comes to rely on more."""
    _Rank.save, _Rank.degree = lambda reliance: reliance.save(folder, rank), 0
    patches.callback(setattr, _Rank, "save", None)
    run_everywhere(_Spreading, patches)
    run_everywhere(_Reading, patches)


def rely(degree: int, what: str = "a size or a branch comes from a value of other ranks") -> None:
    if degree >= Degree.STEERED:
        give_up(what)
    _note(degree, what)


def give_up(what: str) -> NoReturn:
    """What this rank would do from here on is not known."""
    _note(Degree.STEERED, what)
    raise Inconclusive(_at_users_line(what))


def mark_received(tensors: Sequence[torch.Tensor], *, numbers_from_each: int) -> None:
    for tensor in tensors:
        is_data = tensor.is_floating_point() and numbers_from_each > _FEW
        _mark(tensor, Degree.TESTED if is_data else Degree.STEERED)


def _note(degree: int, what: str) -> None:
    if _Rank.save and degree > _Rank.degree:
        _Rank.degree = degree
        _Rank.save(Reliance(Degree(degree), _at_users_line(what)))


def _at_users_line(what: str) -> str:
    return next((f"{file}:{line}: {what}" for file, line in user_frames()), what)


def _degree_of(tensors: Iterable[torch.Tensor]) -> int:
    marks = (getattr(memory, _MARK, 0) for tensor in tensors for memory in memories(tensor))
    return max(marks, default=0)


def _mark(tensor: torch.Tensor, degree: int) -> None:
    for memory in memories(tensor):
        setattr(memory, _MARK, degree)


def _mark_result(tensor: torch.Tensor, degree: int) -> None:
    is_data = tensor.is_floating_point() and tensor.numel() > _FEW
    _mark(tensor, min(degree, Degree.TESTED) if is_data else degree)


def _act_on(degree: int) -> None:
    if degree > _Rank.degree:
        modules = (str(frame.f_globals.get("__name__")) for frame in frames())
        reader = next((one for one in modules if not one.startswith(_PLUMBING)), "")
        if not reader.startswith(_PROVIDED_FOR):
            rely(degree)


class _Spreading(PlainOpMode):
    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with torch._C.DisableTorchFunction():
            result = func(*args, **kwargs)
            if not func.is_view:
                _spread(func, args, kwargs, result)
        return result


def _spread(func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: object) -> None:
    name = func._opname
    if name in _OVERWRITING and _fills_its_memory(args[0]):
        _mark_result(args[0], _degree_of(tensors_in(args[1:])))
        return
    degree = _degree_of(tensors_in((*args, *kwargs.values())))
    if not degree or name.startswith("new_") or name.endswith("_like"):
        return
    if name == "index":  # Only a mask decides the size of its result.
        _act_on(_degree_of(one for one in tensors_in(args[1:]) if one.dtype == torch.bool))
    elif _reveals_values(func) and not isinstance(result, float):
        _act_on(degree)
    written = [
        args[at] if at < len(args) else kwargs.get(key)
        for at, key in written_arguments(func).items()
    ]
    for tensor in tensors_in([result, *written]):
        _mark_result(tensor, degree)


def _fills_its_memory(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.nbytes == tensor.untyped_storage().nbytes()


@functools.cache
def _reveals_values(func: Any) -> bool:
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags))


class _Reading(TorchFunctionMode):
    """Sees the reads that run no op, or give a float."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        if name in ("tensor", "as_tensor", "full") and isinstance(result, torch.Tensor):
            data = [*args, *(args[0] if args and isinstance(args[0], list) else [])]
            if degrees := [one.degree for one in data if isinstance(one, _Float)]:
                _mark_result(result, max(degrees))
        elif name in _READS and (degree := _degree_of(tensors_in(args[:1]))):
            if name in ("__bool__", "__int__") or not args[0].is_floating_point():
                _act_on(degree)
            elif name in ("item", "tolist"):
                _act_on(Degree.READ)
                return tree_map_only(float, lambda value: _Float(value, degree), result)
            else:  # What Python does with these cannot be followed.
                _act_on(Degree.TESTED)
        return result


_READS = ("item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__")


class _Float(float):
    """A made-up number, which may be printed and added up freely, but not tested."""

    degree: int

    def __new__(cls, value: float, degree: int) -> _Float:
        self = super().__new__(cls, value)
        self.degree = degree
        if not math.isfinite(value):  # `math.isnan` would test it unseen.
            _act_on(Degree.TESTED)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float.__float__(self),)


def _testing(name: str) -> Callable[..., Any]:
    def test(self: _Float, *others: object) -> Any:
        _act_on(self.degree)
        return getattr(float, name)(self, *others)

    return test


def _computing(name: str) -> Callable[..., Any]:
    def compute(self: _Float, *others: object) -> Any:
        result = getattr(float, name)(self, *others)
        degree = max(one.degree for one in (self, *others) if isinstance(one, _Float))
        return _Float(result, degree) if isinstance(result, float) else result

    return compute


for _name in ("lt", "le", "gt", "ge", "eq", "ne", "bool", "int", "trunc", "floor", "ceil"):
    setattr(_Float, f"__{_name}__", _testing(f"__{_name}__"))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(_Float, _method, _computing(_method))
for _method in ("__neg__", "__abs__", "__round__"):
    setattr(_Float, _method, _computing(_method))
