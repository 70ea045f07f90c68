"""Seeing the calls of `paddle.distributed`, which all end in a method of ProcessGroup."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from paddle.base import core
from paddle.distributed.communication.group import _GroupManager

from shardcheck._paddle.patching import wrap_method
from shardcheck._record.sites import call_site, frames
from shardcheck._record.writer import Fields, Group, RankWriter

# Each method's kind of call, and what its arguments are. Most have a twin `NAME_on_calc_stream`.
_METHODS = {
    "all_reduce": ("all_reduce", "inputs op sync_op"),
    "all_gather": ("all_gather", "outputs inputs sync_op"),
    "all_gather_into_tensor": ("all_gather", "outputs inputs sync_op"),
    "reduce_scatter": ("reduce_scatter", "outputs inputs op sync_op"),
    "reduce_scatter_tensor": ("reduce_scatter", "outputs inputs op sync_op"),
    "all_to_all": ("all_to_all", "outputs inputs sync_op"),
    "all_to_all_tensor": ("all_to_all", "outputs inputs sync_op"),
    "all_to_all_single": ("all_to_all", "outputs inputs out_sizes in_sizes sync_op"),
    "broadcast": ("broadcast", "inputs src sync_op"),
    "reduce": ("reduce", "inputs dst op sync_op"),
    "gather": ("gather", "inputs outputs dst sync_op"),
    "scatter": ("scatter", "outputs inputs src sync_op"),
    "scatter_tensor": ("scatter", "outputs inputs src sync_op"),
    "send": ("send", "inputs dst sync_op"),
    "recv": ("recv", "inputs src sync_op"),
    "barrier": ("barrier", ""),
}


def type_name(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2].lower()


class _Task:
    """The handle of a non-blocking call, which reports its `wait`."""

    def __init__(self, inner: Any, on_wait: Callable[[], None]) -> None:
        self._inner = inner
        self._on_wait = on_wait

    def wait(self, *args: Any) -> Any:
        self._on_wait()
        return self._inner.wait(*args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def _group_of(process_group: Any) -> Group:
    for group in _GroupManager.group_map_by_id.values():
        if group.process_group is process_group:
            return Group(str(group.id), tuple(group.ranks))
    raise ValueError("this process group was not made by paddle.distributed.new_group")


def _tensors(argument: Any) -> Sequence[Any]:
    return argument if isinstance(argument, list | tuple) else [argument]


def _parts(argument: Any, splits: Sequence[int] | None) -> list[int] | None:
    if isinstance(argument, list | tuple):
        return [math.prod(tensor.shape) for tensor in argument]
    return [split * math.prod(argument.shape[1:]) for split in splits or ()] or None


def _fields(kind: str, named: dict[str, Any], group: Group) -> Fields:
    fields: Fields = {"op": kind} | call_site()
    if kind == "barrier":
        return fields
    counted = _tensors(named["outputs" if kind == "scatter" else "inputs"])
    count = sum(math.prod(tensor.shape) for tensor in counted)
    is_one_part = kind in ("all_gather", "gather", "scatter")
    fields.update(
        dtype=type_name(counted[0]), count=count * (len(group.ranks) if is_one_part else 1)
    )
    if kind == "all_to_all":
        fields["send_counts"] = _parts(named["inputs"], named.get("in_sizes"))
        fields["recv_counts"] = _parts(named["outputs"], named.get("out_sizes"))
    if "op" in named:
        fields["reduce"] = named["op"].name.lower()
    for key in named.keys() & {"src", "dst"}:
        fields["peer" if kind in ("send", "recv") else "root"] = group.ranks[named[key]]
    return fields


def _record(
    writer: RankWriter, method: str, original: Any, own: Any, *args: Any, **more: Any
) -> Any:
    kind, arguments = _METHODS[method]
    named = dict(zip(arguments.split(), args, strict=False)) | more
    group = _group_of(own)
    blocks = bool(named.get("sync_op", True))
    batch = next((frame for frame in frames() if frame.f_code.co_name == "batch_isend_irecv"), None)
    number = writer.call(group, _fields(kind, named, group), blocks=blocks, batch=batch)
    task = original(own, *args, **more)
    return task if blocks or task is None else _Task(task, lambda: writer.wait(number))


def record_calls(writer: RankWriter, patches: ExitStack) -> None:
    for method in _METHODS:
        around = functools.partial(_record, writer, method)
        for name in {method, f"{method}_on_calc_stream"} & vars(core.ProcessGroup).keys():
            wrap_method(patches, core.ProcessGroup, name, around)
