"""NCCL's calls, made from those that gloo has. This is beneath the recorder, which sees one call.

NCCL looks only at the number of elements, and moves any type. So gloo is handed flat buffers, and
plain bytes where nothing is reduced.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from shardcheck._torch.call_sizes import CallTensors
from shardcheck._torch.gpu import works
from shardcheck._torch.gpu.patching import replace, wrap
from shardcheck._torch.plain_ops import tensors_in

_Op: Any = dist.ReduceOp.RedOpType


class _State(threading.local):
    factor: Any = None  # Of the PREMUL_SUM that is being called. Its op does not show it.
    batch: list[dist.Work] | None = None
    batch_depth = 0


_state = _State()
# A rank may send to itself in a batch. These wait for their other half, by group.
_to_self: dict[tuple[str, str], list[Tensor]] = collections.defaultdict(list)


class _Call:
    """One call of the user's. Each public method makes the op of `c10d` that has its name."""

    def __init__(self, named: dict[str, Any], group: Any, work: works.Work) -> None:
        self.named = named
        self.work = work
        self._name, self._place, self._size = group.group_name, group.rank(), group.size()
        self._gloo: Any = group._get_backend(torch.device("cpu"))

    def all_reduce(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        for tensor in outputs:
            self._copy_later(tensor, self._reduced([tensor]))

    def reduce(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        total = self._reduced(inputs)  # Gloo's own would also overwrite the other ranks' tensors.
        if self._place == self.named["root_rank"]:
            self._copy_later(outputs[0], total)

    def reduce_scatter(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        parts = len(inputs) // len(outputs)
        for index, output in enumerate(outputs):
            own = inputs[index * parts : (index + 1) * parts]
            before = sum(one.numel() for one in own[: self._place])
            start = before if parts > 1 else self._place * output.numel()
            self._copy_later(output, self._reduced(own)[start : start + output.numel()])

    def broadcast(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        root = self.named["root_rank"]
        buffer = _bytes(inputs[0]) if self._place == root else self._landing(outputs[0])
        self.work.parts.append(self._gloo.broadcast(buffer, root))

    def all_gather(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        for index, own in enumerate(inputs):
            places = outputs[index :: len(inputs)]
            if len(places) == 1:
                places = self._landing(places[0]).tensor_split(self._size)
            self._exchange(places, [own] * self._size)

    def all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        if "input_split_sizes" in self.named:
            outputs = self._split(outputs[0], self.named["output_split_sizes"])
            inputs = self._split(inputs[0], self.named["input_split_sizes"])
        self._exchange(outputs, inputs)

    def gather(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self._exchange(outputs or self._only_root(_nothing()), self._only_root(inputs[0]))

    def scatter(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self._exchange(self._only_root(outputs[0]), inputs or self._only_root(_nothing()))

    def send(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self._transfer("send", _bytes(inputs[0]).clone(), self.named["dst"])

    def recv(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self._transfer("recv", self._landing(outputs[0]), self.named["src"])

    def _transfer(self, kind: str, buffer: Tensor, peer: int) -> None:
        if peer != self._place:
            # NCCL matches transfers by their order alone.
            is_gloo = dist.get_backend(c10d._resolve_process_group(self._name)) == "gloo"
            tag = self.named["tag"] if is_gloo else 0
            self.work.parts.append(getattr(self._gloo, kind)([buffer], peer, tag))
            return
        _to_self[self._name, kind].append(buffer)
        sends, receives = _to_self[self._name, "send"], _to_self[self._name, "recv"]
        if sends and receives:
            receives.pop(0).copy_(sends.pop(0))

    def _only_root(self, tensor: Tensor) -> list[Tensor]:
        root = self.named["root_rank"]
        return [tensor if place == root else _nothing() for place in range(self._size)]

    def _split(self, tensor: Tensor, rows: Sequence[int]) -> Sequence[Tensor]:
        return tensor.split(list(rows)) if rows else tensor.tensor_split(self._size)

    def _exchange(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        """Send a tensor of any size to each rank, and receive one from each."""
        sizes = [[one.nbytes for one in side] for side in (outputs, inputs)]
        received = torch.empty(sum(sizes[0]), dtype=torch.uint8)
        sent = torch.cat([_bytes(one) for one in inputs])
        self.work.parts.append(self._gloo.alltoall_base(received, sent, *sizes))
        for output, part in zip(outputs, received.split(sizes[0]), strict=True):
            self._copy_bytes_later(output, part)

    def _landing(self, output: Tensor) -> Tensor:
        """Bytes for gloo to write, which end up in `output`."""
        if output.is_contiguous():
            return _bytes(output)
        buffer = torch.empty(output.nbytes, dtype=torch.uint8)
        self._copy_bytes_later(output, buffer)
        return buffer

    def _reduced(self, inputs: Sequence[Tensor]) -> Tensor:
        """A flat tensor that will hold the ranks' `inputs`, joined and reduced."""
        total = torch.cat([one.reshape(-1) for one in inputs])
        op = _Op(self.named["reduce_op"].op())
        if op == _Op.PREMUL_SUM:
            total *= _state.factor
        if total.dtype == torch.bool and op == _Op.SUM:
            op = _Op.MAX
        summed = _Op.SUM if op in (_Op.AVG, _Op.PREMUL_SUM) else op
        self.work.parts.append(self._gloo.allreduce(total, summed))
        if op == _Op.AVG:
            rounding = None if total.is_floating_point() else "trunc"
            self.work.endings.append(lambda: total.div_(self._size, rounding_mode=rounding))
        return total

    def _copy_later(self, output: Tensor, source: Tensor) -> None:
        self.work.endings.append(lambda: output.copy_(source.view(output.shape)))

    def _copy_bytes_later(self, output: Tensor, source: Tensor) -> None:
        if output.numel():  # The clone is aligned for any type.
            self.work.endings.append(
                lambda: output.copy_(source.clone().view(output.dtype).view(output.shape))
            )


def _bytes(tensor: Tensor) -> Tensor:
    flat = tensor.contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


def _nothing() -> Tensor:
    return torch.empty(0, dtype=torch.uint8)


_KINDS = {
    "allreduce_": "all_reduce",
    "allreduce_coalesced_": "all_reduce",
    "reduce_": "reduce",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter",
    "broadcast_": "broadcast",
    "allgather_": "all_gather",
    "_allgather_base_": "all_gather",
    "allgather_coalesced_": "all_gather",
    "allgather_into_tensor_coalesced_": "all_gather",
    "alltoall_": "all_to_all",
    "alltoall_base_": "all_to_all",
    "gather_": "gather",
    "scatter_": "scatter",
    "send": "send",
    "recv_": "recv",
}


def carry_out(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run an op of the `c10d` namespace."""
    kind, arguments = _KINDS.get(func._opname), func._schema.arguments
    outputs = list(tensors_in(args[:1]))
    if not kind or any(one.is_meta or one.layout != torch.strided for one in outputs):
        return func(*args, **kwargs)
    named = dict(zip((one.name for one in arguments), args, strict=False)) | kwargs
    inputs = outputs if arguments[1].name == "process_group" else list(tensors_in(args[1:2]))
    group = dist.ProcessGroup.unbox(named["process_group"])
    CallTensors(func._opname, kind, named, outputs, inputs, group.size()).require_fit(group.rank())
    stream = None if kind in ("send", "recv") else group.group_name
    if stream is not None:
        works.finish_writers(stream, inputs)
    # A blocking call has no handle under NCCL, so nothing may keep its tensors from being freed.
    is_async = named.get("async_op", True)
    call = _Call(named, group, works.Work(outputs if is_async else [], stream))
    with torch._C._DisableTorchDispatch(), torch._C._AutoDispatchBelowADInplaceOrView():
        getattr(call, kind)(outputs, inputs)
    if _state.batch is not None:
        _state.batch.append(call.work)
    boxed = call.work.boxed()
    return (args[0], boxed) if len(func._schema.returns) == 2 else boxed


def _with_factor(reduce: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    for value in (*args, *kwargs.values()):
        op = getattr(value, "reduceOp", value)
        if isinstance(op, dist.ReduceOp) and op == _Op.PREMUL_SUM:
            _state.factor = op.__getstate__()[1]  # type: ignore[index]
    return reduce(*args, **kwargs)


def _start_batch(group: dist.ProcessGroup, device: torch.device) -> None:
    if not _state.batch_depth:
        _state.batch = []
    _state.batch_depth += 1


def _end_batch(group: dist.ProcessGroup, device: torch.device) -> dist.Work:
    work = works.Work([], None)
    _state.batch_depth -= 1
    if not _state.batch_depth:
        work.parts, _state.batch = _state.batch or [], None
    return work


def install(patches: ExitStack) -> None:
    replace(patches, dist.ProcessGroup, _start_coalescing=_start_batch, _end_coalescing=_end_batch)
    for name in dir(dist.ProcessGroup):
        if "reduce" in name and not name.startswith("__"):
            wrap(patches, dist.ProcessGroup, name, _with_factor)
