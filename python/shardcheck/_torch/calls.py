"""Seeing every call that communicates, beneath all of PyTorch's APIs for them."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves

from shardcheck._core.errors import Inconclusive
from shardcheck._record.adapter import Listener
from shardcheck._record.sites import call_site, frames
from shardcheck._record.writer import Fields
from shardcheck._torch import fake_results
from shardcheck._torch.autograd import is_in_backward
from shardcheck._torch.call_sizes import CallTensors
from shardcheck._torch.call_streams import CallStreams, Launch
from shardcheck._torch.groups import GroupRecorder
from shardcheck._torch.threads import CallOrder

# The ops of the `c10d` namespace. Those with two tensor arguments take the output first.
_KINDS = {
    "allreduce_": "all_reduce",
    "allreduce_coalesced_": "all_reduce",
    "allgather_": "all_gather",
    "_allgather_base_": "all_gather",
    "allgather_coalesced_": "all_gather",
    "allgather_into_tensor_coalesced_": "all_gather",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter",
    "alltoall_": "all_to_all",
    "alltoall_base_": "all_to_all",
    "broadcast_": "broadcast",
    "reduce_": "reduce",
    "gather_": "gather",
    "scatter_": "scatter",
    "barrier": "barrier",
    "monitored_barrier_": "barrier",
    "send": "send",
    "recv_": "recv",
    "recv_any_source_": "recv",
}


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_call(func: Any) -> bool:
    return func.namespace == "c10d" and func._opname in _KINDS


class _Work(dist.Work):
    """A handle that reports its `wait`. Beneath the API, only that tells `send` from `isend`."""

    def __init__(self, inner: dist.Work | None, tensors: object, on_wait: Callable[[], None]):
        super().__init__()
        self._inner = inner
        self._tensors = tensors
        self._on_wait = on_wait
        self.on_implied_wait: Callable[[], None] | None = None
        self.is_waited_for = False
        self.launch: Launch | None = None

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        if not self.is_waited_for:
            self.is_waited_for = True
            self._on_wait()
        if self.launch:
            self.launch.on_wait()
        return self._inner.wait(*args, **kwargs) if self._inner else True

    def is_completed(self) -> bool:
        is_completed = self._inner.is_completed() if self._inner else True
        if is_completed and self.launch:
            self.launch.on_completed()
        return is_completed

    def result(self) -> list[torch.Tensor]:
        return self._inner.result() if self._inner else tree_leaves(self._tensors)

    def get_future(self) -> Any:
        if self.launch:  # C++ waits for a future unseen, as DDP's reducer does.
            self.launch.on_wait()
        # DDP waits for its futures in C++, as the backward pass ends.
        if self.on_implied_wait and is_in_backward():
            torch.autograd.Variable._execution_engine.queue_callback(self.on_implied_wait)
        if self._inner:
            return self._inner.get_future()
        # DDP reads the reduced bucket from the future.
        future: torch.futures.Future[object] = torch.futures.Future()
        future.set_result(self.result())
        return future


@dataclass
class _Batch:
    """The calls since a group's `_start_coalescing`. NCCL starts none before the outermost end."""

    depth: int = 0
    numbers: list[int] = field(default_factory=list)
    launch: Launch | None = None


class CallRecorder:
    """Writes each call to the record. If `is_fake`, it also stands in for the other ranks."""

    def __init__(self, listener: Listener, streams: CallStreams, *, is_fake: bool) -> None:
        self.order = CallOrder()
        self._listener = listener
        self._streams = streams
        self._is_fake = is_fake
        self.groups = GroupRecorder(listener.writer, is_fake=is_fake)
        self._batch = _Batch()
        # C++ may hold the only reference to a work, which would not keep its Python half alive.
        self._works: list[_Work] = []

    def watch_batches(self, patches: ExitStack) -> None:
        """`_coalescing_manager` makes its batch with these two methods, which run no op."""
        group_class: Any = dist.ProcessGroup
        start, end = group_class._start_coalescing, group_class._end_coalescing

        def start_batch(*args: Any, **kwargs: Any) -> None:
            start(*args, **kwargs)
            self._batch.depth += 1

        def end_batch(*args: Any, **kwargs: Any) -> dist.Work | None:
            batch = self._batch
            batch.depth -= 1
            if batch.depth <= 0:
                self._batch = _Batch()
                self._listener.writer.end_batch()
            inner = end(*args, **kwargs)
            work = _Work(None if self._is_fake else inner, [], lambda: self._wait_for(batch))
            work.launch = batch.launch
            if inner is None and not self._is_fake:  # The backend has waited by itself.
                work.wait()
                return None
            return work

        patches.enter_context(mock.patch.object(group_class, "_start_coalescing", start_batch))
        patches.enter_context(mock.patch.object(group_class, "_end_coalescing", end_batch))

    def _wait_for(self, batch: _Batch) -> None:
        if batch is not self._batch:
            for number in batch.numbers:
                self._listener.writer.wait(number)

    def communicate(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], thread: threading.Thread
    ) -> Any:
        op, kind = func._opname, _KINDS[func._opname]
        arguments = func._schema.arguments
        named = {a.name: a.default_value for a in arguments}
        named |= dict(zip((a.name for a in arguments), args, strict=False)) | kwargs
        group = self.groups.describe(dist.ProcessGroup.unbox(named["process_group"]))
        outputs = tree_leaves(args[0])
        inputs = outputs if arguments[1].name == "process_group" else tree_leaves(args[1])
        fields = {"op": kind, "dtype": type_name((inputs or outputs)[0].dtype)}
        tensors = CallTensors(op, kind, named, outputs, inputs, len(group.ranks))
        if self._is_fake:
            tensors.require_fit(group.ranks.index(self._listener.writer.rank))
        fields |= tensors.sizes() | call_site()
        if "reduce_op" in named:
            fields["reduce"] = dist.ReduceOp.RedOpType(named["reduce_op"].op()).name.lower()
        for key, role in (("root_rank", "root"), ("src", "peer"), ("dst", "peer")):
            if key in named:
                fields[role] = group.ranks[named[key]]
        callers = _callers_in_torch()
        writer = self._listener.writer
        if op == "recv_any_source_" and writer.records_calls:
            raise Inconclusive("a recv with no `src` cannot be matched: name the sender")
        if self._is_fake:
            fake_results.fill_outputs(fields, outputs, inputs, group.ranks, writer.rank, callers)
        if kind in ("send", "recv"):
            self._listener.before_transfer()

        # A backend that cannot coalesce makes the transfers of `batch_isend_irecv` one by one.
        batch = self._batch if self._batch.depth else callers.get("batch_isend_irecv")
        blocks = not batch and not named.get("async_op", op != "monitored_barrier_")
        with self.order.lock:
            if not self.order.add_call(thread) and writer.records_calls:
                writer.abandon(_out_of_order(fields))
            number = writer.call(group, fields, blocks=blocks, batch=batch)
        launch = self._streams.start(tensors, group, fields, blocks=blocks, batch=batch)
        if batch is self._batch:
            self._batch.launch = launch
            self._batch.numbers.append(number)
        returns = len(func._schema.returns)
        inner = None
        if not self._is_fake:
            result = func(*args, **kwargs)
            # Inside a batch, NCCL returns no work.
            if blocks or not number or (batch and outputs[0].is_cuda):
                return result
            inner = dist.Work.unbox(result[1] if returns == 2 else result)
        work = _Work(inner, [] if blocks else args[0], lambda: writer.wait(0 if blocks else number))
        work.launch = launch
        if not blocks:
            work.on_implied_wait = lambda: writer.wait(number, is_implied=True)
        self._keep(work)
        return (None, work.boxed(), (args[0], work.boxed()))[returns]

    def _keep(self, work: _Work) -> None:
        most_works = 4096  # Far more than a job has under way.
        self._works = [own for own in self._works[-most_works:] if not own.is_waited_for]
        self._works.append(work)


def _out_of_order(fields: Fields) -> str:
    return (
        f"the {fields['op']} at {fields.get('file')}:{fields.get('line')} may come before or after "
        "a call of another thread, and a record holds only one order: make the calls from one "
        "thread, or join each thread before the next one calls"
    )


def _callers_in_torch() -> dict[str, FrameType]:
    """The functions of torch.distributed on the stack, by name."""
    return {
        frame.f_code.co_name: frame
        for frame in itertools.islice(frames(), 32)
        if frame.f_globals.get("__name__", "").startswith("torch.distributed.")
    }
