"""Reading PyTorch's modules, optimizers and tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from shardcheck._journal import Array, Journal, Line
from shardcheck._recorder import Options, Piece, Recorder
from shardcheck._sites import user_site
from shardcheck._torch.calls import CallMode, type_name


def _is_recomputing() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def _local(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, DTensor):
        tensor = tensor._local_tensor
    return tensor.wait() if isinstance(tensor, AsyncCollectiveTensor) else tensor


def _written(placement: Any, later: tuple[Any, ...]) -> str | None:
    if isinstance(placement, _StridedShard):
        # FSDP2 marks so a dim that a later axis has cut first.
        if any(other.is_shard(placement.dim) for other in later):
            return f"shard({placement.dim})"
        return f"strided({placement.dim}, {placement.split_factor})"
    if isinstance(placement, Shard):
        return f"shard({placement.dim})"
    if isinstance(placement, Replicate):
        return "replicate"
    # Partial's subclasses, for embeddings and norms, are not plain reductions of their pieces.
    if type(placement) is Partial and placement.reduce_op in ("sum", "avg", "max", "min"):
        return f"partial({placement.reduce_op})"
    return None


class TorchRecorder(Recorder):
    def __init__(self, journal: Journal, options: Options, *, is_fake: bool = False) -> None:
        super().__init__(journal, options)
        self._is_fake = is_fake

    @contextlib.contextmanager
    def hooks(self) -> Iterator[None]:
        def before_forward(module: torch.nn.Module, _: object) -> None:
            if not _is_recomputing():
                self.before_forward(module)

        def after_forward(module: torch.nn.Module, _: object, output: object) -> None:
            if not _is_recomputing():
                self.after_forward(module, output)

        def before_update(optimizer: torch.optim.Optimizer, *_: object) -> None:
            self.before_update(optimizer, (p for g in optimizer.param_groups for p in g["params"]))

        # Hooks on all modules run before a module's own, so they see params still sharded, and
        # outputs while they are still DTensors.
        with (
            torch.compiler.set_stance("force_eager"),
            register_module_forward_pre_hook(before_forward),
            register_module_forward_hook(after_forward, always_call=True),
            register_optimizer_step_pre_hook(before_update),
            register_optimizer_step_post_hook(lambda optimizer, *_: self.after_update(optimizer)),
            CallMode(self, is_fake=self._is_fake),
        ):
            yield

    def site(self) -> Line:
        return user_site(torch)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def piece(self, tensor: Any) -> Piece | None:
        local = _local(tensor).detach()
        if local.is_meta:
            return None
        if local.layout != torch.strided:
            local = local.to_dense()
        if local.is_complex():
            local = torch.view_as_real(local.resolve_conj())
        if local.dtype in (torch.float16, torch.bfloat16):
            self.note_precision(type_name(local.dtype))
        if local.is_floating_point():
            wide = torch.float64 if local.dtype == torch.float64 else torch.float32
        else:
            wide = torch.int64
        piece = Piece(local.to("cpu", wide).numpy().copy())
        return self._placed(piece, tensor) if isinstance(tensor, DTensor) else piece

    def _placed(self, piece: Piece, tensor: DTensor) -> Piece | None:
        mesh, placements = tensor.device_mesh, tensor.placements
        coordinate = mesh.get_coordinate()
        if coordinate is None:
            return None
        cut_last: list[str] = []
        for dim, placement in enumerate(placements):
            line: list[int | slice] = [*coordinate[:dim], slice(None), *coordinate[dim + 1 :]]
            axes = self.journal.mesh.axes_of(mesh.mesh[tuple(line)].tolist())
            written = _written(placement, placements[dim + 1 :])
            if axes is None or written is None:
                return None
            piece.placement |= dict.fromkeys(axes, written)
            (cut_last if isinstance(placement, _StridedShard) else piece.cut_order).extend(axes)
        piece.cut_order += cut_last
        return piece

    def gradient(self, param: Any) -> Any:
        if not param.requires_grad:
            return None
        return torch.zeros_like(param) if param.grad is None else param.grad

    def named_parts(self, model: Any) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        while isinstance(model, DistributedDataParallel) or hasattr(model, "_orig_mod"):
            model = model.module if isinstance(model, DistributedDataParallel) else model._orig_mod
        params = dict(model.named_parameters(remove_duplicate=False))
        if self.options.values and any(map(torch.nn.parameter.is_lazy, params.values())):
            raise ValueError("a lazy module has no params to record before its first call")
        return dict(model.named_modules()), params

    def overwrite(self, param: Any, values: Array) -> None:
        with torch.no_grad():
            _local(param).copy_(torch.from_numpy(values))
