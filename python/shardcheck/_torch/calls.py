"""Seeing every call that communicates, beneath all of PyTorch's APIs for them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shardcheck._core.errors import Inconclusive
from shardcheck._record.adapter import Listener
from shardcheck._record.sites import frames, user_site
from shardcheck._record.writer import Fields, Group
from shardcheck._torch import fake_results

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
# Their kernels call the ops above, and wait for the work that those return.
_FUNCTIONAL_NAMESPACES = ("_c10d_functional", "_dtensor")
_FUNCTIONAL_KERNEL = torch._C.DispatchKey.CompositeExplicitAutograd
_NARROW_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _narrows(tensor: torch.Tensor, dtype: Any) -> bool:
    is_float = dtype in _NARROW_TYPES and tensor.is_floating_point()
    return is_float and tensor.element_size() > dtype.itemsize


class _Work(dist.Work):
    """A handle that reports its `wait`. Beneath the API, only that tells `send` from `isend`."""

    def __init__(self, inner: dist.Work | None, tensors: object, on_wait: Callable[[], None]):
        super().__init__()
        self._inner = inner
        self._tensors = tensors
        self._on_wait = on_wait
        self.is_waited_for = False

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        if not self.is_waited_for:
            self.is_waited_for = True
            self._on_wait()
        return self._inner.wait(*args, **kwargs) if self._inner else True

    def is_completed(self) -> bool:
        return self._inner.is_completed() if self._inner else True

    def result(self) -> list[torch.Tensor]:
        return self._inner.result() if self._inner else tree_leaves(self._tensors)

    def get_future(self) -> Any:
        if self._inner:
            return self._inner.get_future()
        # DDP reads the reduced bucket from the future.
        future: torch.futures.Future[object] = torch.futures.Future()
        future.set_result(self.result())
        return future


def _counts(tensors: Sequence[torch.Tensor], splits: Sequence[int] | None) -> list[int] | None:
    """The elements for or from each member, if the call gives its parts."""
    if splits is None:
        return [tensor.numel() for tensor in tensors]
    row = tensors[0].shape[1:].numel()
    return [row * split for split in splits] or None


def _sizes(
    op: str, named: Mapping[str, Any], outputs: Sequence[Any], inputs: Sequence[Any], members: int
) -> Fields:
    kind = _KINDS[op]
    count = sum(
        tensor.numel() for tensor in (outputs if kind in ("all_gather", "scatter") else inputs)
    )
    fields: Fields = {"count": count * (members if kind in ("gather", "scatter") else 1)}
    if op in ("allgather_", "alltoall_", "alltoall_base_"):
        fields["recv_counts"] = _counts(outputs, named.get("output_split_sizes"))
    if op in ("reduce_scatter_", "alltoall_", "alltoall_base_"):
        fields["send_counts"] = _counts(inputs, named.get("input_split_sizes"))
    if kind == "all_to_all" and not fields["recv_counts"]:
        fields["recv_counts"] = [outputs[0].numel() // members] * members
    return fields


class CallMode(TorchDispatchMode):
    """Writes each call to the record. If `is_fake`, it also stands in for the other ranks."""

    supports_higher_order_operators = True

    def __init__(self, listener: Listener, *, is_fake: bool) -> None:
        super().__init__()
        self._listener = listener
        self._is_fake = is_fake
        self._groups: dict[str, Group] = {}
        # C++ may hold the only reference to a work, which would not keep its Python half alive.
        self._works: list[_Work] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(issubclass(own, DTensor | AsyncCollectiveTensor) for own in types):
            return NotImplemented  # They come back as ops on plain tensors.
        if func.namespace == "c10d" and func._opname in _KINDS:
            return self._communicate(func, args, kwargs)
        is_real = not types and not any(getattr(arg, "is_meta", False) for arg in args)
        if func.namespace in _FUNCTIONAL_NAMESPACES and is_real:
            if func.has_kernel_for_dispatch_key(_FUNCTIONAL_KERNEL):
                with self:
                    return func._op_dk(_FUNCTIONAL_KERNEL, *args, **kwargs)
        elif func is torch.ops.aten._to_copy.default and _narrows(args[0], kwargs.get("dtype")):
            self._listener.on_narrowing_cast(type_name(kwargs["dtype"]))
        return func(*args, **kwargs)

    def _group(self, boxed: Any) -> Group:
        group = dist.ProcessGroup.unbox(boxed)
        if group.group_name not in self._groups:
            description = group.group_desc
            self._groups[group.group_name] = Group(
                group.group_name,
                tuple(dist.get_process_group_ranks(group)),
                description.removeprefix("mesh_") if description.startswith("mesh_") else None,
            )
        return self._groups[group.group_name]

    def _communicate(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        op, kind = func._opname, _KINDS[func._opname]
        arguments = func._schema.arguments
        named = {a.name: a.default_value for a in arguments}
        named |= dict(zip((a.name for a in arguments), args, strict=False)) | kwargs
        group = self._group(named["process_group"])
        outputs = tree_leaves(args[0])
        inputs = outputs if arguments[1].name == "process_group" else tree_leaves(args[1])
        fields = {"op": kind, "dtype": type_name((inputs or outputs)[0].dtype)}
        fields |= _sizes(op, named, outputs, inputs, len(group.ranks)) | user_site(torch)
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

        blocks = not named.get("async_op", op != "monitored_barrier_")
        batch = callers.get("batch_isend_irecv")
        number = writer.call(group, fields, blocks=blocks, batch=batch)
        returns = len(func._schema.returns)
        inner = None
        if not self._is_fake:
            result = func(*args, **kwargs)
            # Inside a batch, NCCL returns no work.
            if blocks or not number or (batch and outputs[0].is_cuda):
                return result
            inner = dist.Work.unbox(result[1] if returns == 2 else result)
        work = _Work(inner, args[0], lambda: writer.wait(0 if blocks else number))
        self._keep(work)
        return (None, work.boxed(), (args[0], work.boxed()))[returns]

    def _keep(self, work: _Work) -> None:
        most_works = 4096  # Far more than a job has under way.
        self._works = [own for own in self._works[-most_works:] if not own.is_waited_for]
        self._works.append(work)


def _callers_in_torch() -> dict[str, FrameType]:
    """The functions of torch.distributed on the stack, by name."""
    return {
        frame.f_code.co_name: frame
        for frame in itertools.islice(frames(), 32)
        if frame.f_globals.get("__name__", "").startswith("torch.distributed.")
    }
