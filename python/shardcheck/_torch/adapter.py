"""Reading PyTorch's modules, optimizers and tensors."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from shardcheck._core.mesh import Mesh
from shardcheck._core.placement import Array
from shardcheck._record.adapter import Listener, Module, Piece, Tensor
from shardcheck._record.closures import closure_in, with_closure
from shardcheck._record.sites import user_site
from shardcheck._record.writer import Fields
from shardcheck._torch.accesses import unwatched
from shardcheck._torch.autograd import is_in_backward, watch_gradients
from shardcheck._torch.calls import type_name
from shardcheck._torch.casts import Precisions
from shardcheck._torch.modes import watch_ops
from shardcheck._torch.plain_ops import local_part


def _has_plain_values(tensor: torch.Tensor) -> bool:
    """NumPy cannot read what is ragged, quantized, under `vmap`, or runs its own ops."""
    return not (
        tensor.is_meta
        or tensor.is_nested
        or tensor.is_quantized
        or torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def _placement_text(placement: Any, later: tuple[Any, ...]) -> str | None:
    if isinstance(placement, _StridedShard):
        # FSDP2 uses it for a plain shard of a dim that a later axis has cut first.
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


def _unwrapped(model: Module) -> Module:
    while isinstance(model, DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = model.module if isinstance(model, DistributedDataParallel) else model._orig_mod
    return model


class TorchAdapter:
    """The `Adapter` for PyTorch. If `is_fake`, it also makes up what calls receive."""

    def __init__(self, mesh: Mesh, *, is_fake: bool) -> None:
        self._mesh = mesh
        self._is_fake = is_fake
        self._precisions = Precisions()

    def install_hooks(self, listener: Listener, patches: ExitStack) -> None:
        # A forward pass during the backward pass is activation checkpointing's.
        def before_forward(module: Module, _: object) -> None:
            if not is_in_backward():
                listener.before_forward(module)

        def after_forward(module: Module, _: object, output: object) -> None:
            if not is_in_backward():
                listener.after_forward(module, output)

        # The first of `args` is the optimizer.
        def before_update(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
            tensors = (one for group in optimizer.param_groups for one in group["params"])
            closure = listener.before_update(optimizer, tensors, closure_in(args[1:], kwargs))
            rest, kwargs = with_closure(closure, args[1:], kwargs)
            return (args[0], *rest), kwargs

        def after_update(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
            listener.after_update(optimizer, closure_in(args[1:], kwargs))

        patches.enter_context(torch.compiler.set_stance("force_eager"))
        # Hooks on all modules run before a module's own, so they see params still sharded, and
        # outputs while they are still DTensors.
        patches.enter_context(register_module_forward_pre_hook(before_forward))
        patches.enter_context(register_module_forward_hook(after_forward, always_call=True))
        patches.enter_context(register_optimizer_step_pre_hook(before_update))
        patches.enter_context(register_optimizer_step_post_hook(after_update))
        watch_gradients(listener, patches)
        watch_ops(listener, self._precisions, patches, is_fake=self._is_fake)

    def user_site(self) -> Fields:
        return user_site()

    def named_modules(self, model: Module) -> Mapping[str, Module]:
        return dict(_unwrapped(model).named_modules())

    def named_params(self, model: Module) -> Mapping[str, Tensor]:
        return dict(_unwrapped(model).named_parameters(remove_duplicate=False))

    def named_buffers(self, model: Module) -> Mapping[str, Tensor]:
        return {
            f"{path}.{name}".lstrip("."): buffer
            for path, module in self.named_modules(model).items()
            for name, buffer in module.named_buffers(recurse=False)
            if name not in module._non_persistent_buffers_set and not self.is_lazy(buffer)
        }

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def is_trainable(self, param: Tensor) -> bool:
        return bool(param.requires_grad)

    def is_lazy(self, param: Tensor) -> bool:
        return torch.nn.parameter.is_lazy(param)

    def gradient(self, tensor: Tensor) -> Tensor | None:
        # Megatron adds gradients up in `main_grad`, and clears `grad`.
        return getattr(tensor, "main_grad", None) if tensor.grad is None else tensor.grad

    @unwatched()
    def zeros_like(self, tensor: Tensor) -> Tensor:
        return torch.zeros_like(tensor)

    @unwatched()
    def overwrite(self, tensor: Tensor, values: Array) -> None:
        with torch.no_grad():
            local_part(tensor).copy_(torch.from_numpy(values))

    @unwatched()
    def piece(self, tensor: Tensor) -> Piece | None:
        local = local_part(tensor).detach()
        if not _has_plain_values(local):
            return None
        if local.layout != torch.strided:
            local = local.to_dense()
        if local.numel() and not local.untyped_storage().nbytes():  # FSDP has freed it.
            return None
        if local.is_complex():
            local = torch.view_as_real(local.resolve_conj())
        if local.is_floating_point():
            wide = torch.float64 if local.dtype == torch.float64 else torch.float32
        else:
            wide = torch.int64
        piece = Piece(local.to("cpu", wide).numpy().copy(), type_name(local.dtype))
        piece.precision = type_name(self._precisions.of(local))
        return self._placed(piece, tensor) if isinstance(tensor, DTensor) else piece

    def _placed(self, piece: Piece, tensor: DTensor) -> Piece | None:
        mesh, placements = tensor.device_mesh, tensor.placements
        coordinate = mesh.get_coordinate()
        if coordinate is None:
            return None
        cut_last: list[str] = []
        for dim, placement in enumerate(placements):
            line: list[int | slice] = [*coordinate[:dim], slice(None), *coordinate[dim + 1 :]]
            axes = self._mesh.axes_of(mesh.mesh[tuple(line)].tolist())
            text = _placement_text(placement, placements[dim + 1 :])
            if axes is None or text is None:
                return None
            piece.placement |= dict.fromkeys(axes, text)
            (cut_last if isinstance(placement, _StridedShard) else piece.cut_order).extend(axes)
        piece.cut_order += cut_last
        return piece
