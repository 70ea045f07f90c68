"""Reading Paddle's layers, optimizers and tensors."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import paddle

from shardcheck._core.mesh import Mesh
from shardcheck._core.placement import Array
from shardcheck._paddle.calls import record_calls, type_name
from shardcheck._paddle.patching import wrap_method
from shardcheck._record.adapter import Listener, Module, Piece, Tensor
from shardcheck._record.closures import closure_in, with_closure
from shardcheck._record.sites import user_site
from shardcheck._record.writer import Fields

_REDUCTIONS = {"kRedSum": "sum", "kRedAvg": "avg", "kRedMax": "max", "kRedMin": "min"}


def _with_subclasses(base: Any) -> set[type]:
    return {base}.union(*(_with_subclasses(child) for child in base.__subclasses__()))


def _placement_text(placement: Any) -> str | None:
    if placement.is_shard():
        return f"shard({placement.get_dim()})"
    if placement.is_partial():
        reduction = _REDUCTIONS.get(placement.reduce_type().name)
        return reduction and f"partial({reduction})"
    return "replicate"


def _local(tensor: Any) -> Any:
    return tensor._local_value() if tensor.is_dist() else tensor


def _unwrapped(model: Module) -> Module:
    while isinstance(getattr(model, "_layers", None), paddle.nn.Layer):
        model = model._layers  # DataParallel and Fleet's wrappers.
    return model


class _Hooks:
    """Wrappers for the methods of layers and optimizers."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._is_updating = False

    def forward(self, original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        self._listener.before_forward(layer)
        output = None
        try:
            output = original(layer, *args, **kwargs)
            return output
        finally:
            self._listener.after_forward(layer, output)

    def update(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_updating:  # One optimizer's step may call its base's.
            return original(optimizer, *args, **kwargs)
        listed = optimizer._parameter_list or []
        groups = [entry["params"] if isinstance(entry, dict) else [entry] for entry in listed]
        params = (param for group in groups for param in group)
        closure = self._listener.before_update(optimizer, params, closure_in(args, kwargs))
        args, kwargs = with_closure(closure, args, kwargs)
        self._is_updating = True
        try:
            result = original(optimizer, *args, **kwargs)
        finally:
            self._is_updating = False
        self._listener.after_update(optimizer, closure)
        return result


class PaddleAdapter:
    """The `Adapter` for Paddle."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh

    def install_hooks(self, listener: Listener, patches: ExitStack) -> None:
        hooks = _Hooks(listener)
        record_calls(listener.writer, patches)
        wrap_method(patches, paddle.nn.Layer, "__call__", hooks.forward)
        for optimizer in _with_subclasses(paddle.optimizer.Optimizer):
            for name in {"step", "minimize"} & vars(optimizer).keys():
                wrap_method(patches, optimizer, name, hooks.update)

    def user_site(self) -> Fields:
        return user_site()

    def named_modules(self, model: Module) -> Mapping[str, Module]:
        return dict(_unwrapped(model).named_sublayers(include_self=True))

    def named_params(self, model: Module) -> Mapping[str, Tensor]:
        return dict(_unwrapped(model).named_parameters())

    def named_buffers(self, model: Module) -> Mapping[str, Tensor]:
        return {
            f"{path}.{name}".lstrip("."): buffer
            for path, layer in self.named_modules(model).items()
            for name, buffer in layer.named_buffers(include_sublayers=False)
            if name not in layer._non_persistable_buffer_names_set
        }

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    def is_trainable(self, param: Tensor) -> bool:
        return not param.stop_gradient

    def is_lazy(self, param: Tensor) -> bool:
        return False  # Paddle's layers are given their shapes when they are made.

    def gradient(self, tensor: Tensor) -> Tensor | None:
        # Fleet's mixed precision keeps gradients apart from their params.
        main_grad = getattr(tensor, "main_grad", None)
        return tensor.grad if main_grad is None else main_grad

    def zeros_like(self, tensor: Tensor) -> Tensor:
        return tensor.detach() * 0

    def overwrite(self, tensor: Tensor, values: Array) -> None:
        local = _local(tensor)
        with paddle.no_grad():
            paddle.assign(paddle.to_tensor(values).astype(local.dtype), local)

    def piece(self, tensor: Tensor) -> Piece | None:
        local = _local(tensor)
        if not local._is_initialized():  # It is on the mesh of another stage.
            return None
        dtype = type_name(local)
        if dtype in ("float16", "bfloat16"):
            local = local.detach().astype("float32")
        values = local.numpy()
        values = np.array(values, None if values.dtype.kind == "f" else np.int64, order="C")
        piece = Piece(values, dtype)
        if not tensor.is_dist():
            return piece
        ranks = np.array(tensor.process_mesh.process_ids).reshape(tensor.process_mesh.shape)
        for dim, placement in enumerate(tensor.placements):
            line = np.moveaxis(ranks, dim, -1).reshape(-1, ranks.shape[dim])[0]
            axes, text = self._mesh.axes_of(line.tolist()), _placement_text(placement)
            if axes is None or text is None:
                return None
            piece.placement |= dict.fromkeys(axes, text)
            piece.cut_order += axes
        return piece
