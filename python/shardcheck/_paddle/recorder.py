"""Reading Paddle's layers, optimizers and tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import paddle

from shardcheck._journal import Array, Line
from shardcheck._paddle.calls import recording_calls, type_name
from shardcheck._paddle.patching import wrapped
from shardcheck._recorder import Piece, Recorder
from shardcheck._sites import user_site

_REDUCTIONS = {"kRedSum": "sum", "kRedAvg": "avg", "kRedMax": "max", "kRedMin": "min"}


def _family(base: Any) -> set[type]:
    return {base}.union(*(_family(child) for child in base.__subclasses__()))


def _written(placement: Any) -> str | None:
    if placement.is_shard():
        return f"shard({placement.get_dim()})"
    if placement.is_partial():
        reduction = _REDUCTIONS.get(placement.reduce_type().name)
        return reduction and f"partial({reduction})"
    return "replicate"


def _local(tensor: Any) -> Any:
    return tensor._local_value() if tensor.is_dist() else tensor


class PaddleRecorder(Recorder):
    _is_updating = False

    @contextlib.contextmanager
    def hooks(self) -> Iterator[None]:
        with contextlib.ExitStack() as patches:
            patches.enter_context(recording_calls(self.journal))
            patches.enter_context(wrapped(paddle.nn.Layer, "__call__", self._forward))
            for optimizer in _family(paddle.optimizer.Optimizer):
                for name in {"step", "minimize"} & vars(optimizer).keys():
                    patches.enter_context(wrapped(optimizer, name, self._update))
            yield

    def _forward(self, original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        self.before_forward(layer)
        output = None
        try:
            output = original(layer, *args, **kwargs)
            return output
        finally:
            self.after_forward(layer, output)

    def _update(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_updating:  # One optimizer's step may call its base's.
            return original(optimizer, *args, **kwargs)
        listed = optimizer._parameter_list or []
        groups = [entry["params"] if isinstance(entry, dict) else [entry] for entry in listed]
        self.before_update(optimizer, (param for group in groups for param in group))
        self._is_updating = True
        try:
            result = original(optimizer, *args, **kwargs)
        finally:
            self._is_updating = False
        self.after_update(optimizer)
        return result

    def site(self) -> Line:
        return user_site(paddle)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    def piece(self, tensor: Any) -> Piece | None:
        local = _local(tensor)
        if not local._is_initialized():  # It is on the mesh of another stage.
            return None
        if type_name(local) in ("float16", "bfloat16"):
            self.note_precision(type_name(local))
            local = local.detach().astype("float32")
        values = local.numpy()
        piece = Piece(np.array(values, None if values.dtype.kind == "f" else np.int64, order="C"))
        if not tensor.is_dist():
            return piece
        ranks = np.array(tensor.process_mesh.process_ids).reshape(tensor.process_mesh.shape)
        for dim, placement in enumerate(tensor.placements):
            line = np.moveaxis(ranks, dim, -1).reshape(-1, ranks.shape[dim])[0]
            axes, written = self.journal.mesh.axes_of(line.tolist()), _written(placement)
            if axes is None or written is None:
                return None
            piece.placement |= dict.fromkeys(axes, written)
            piece.cut_order += axes
        return piece

    def gradient(self, param: Any) -> Any:
        if param.stop_gradient:
            return None
        # Fleet's mixed precision keeps gradients apart from their params.
        for gradient in (getattr(param, "main_grad", None), param.grad):
            if gradient is not None:
                return gradient
        return param.detach() * 0

    def named_parts(self, model: Any) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        while isinstance(getattr(model, "_layers", None), paddle.nn.Layer):
            model = model._layers  # DataParallel and Fleet's wrappers.
        return dict(model.named_sublayers(include_self=True)), dict(model.named_parameters())

    def overwrite(self, param: Any, values: Array) -> None:
        local = _local(param)
        with paddle.no_grad():
            paddle.assign(paddle.to_tensor(values).astype(local.dtype), local)
