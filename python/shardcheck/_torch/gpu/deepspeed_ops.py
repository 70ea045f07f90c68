"""The optimizers' kernels that DeepSpeed compiles on first use, in plain ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from shardcheck._launch.imports import after_import
from shardcheck._torch.gpu.patching import replace, returning, wrap
from shardcheck._torch.gpu.refusals import refuse


def install(patches: ExitStack) -> None:
    importing = patches.enter_context(ExitStack())

    def stand_in(builder: ModuleType) -> None:
        wrap(patches, builder.OpBuilder, "load", _load)
        # Asked whether it could be built, each op looks for nvcc, and for PyTorch's CUDA.
        replace(patches, builder, installed_cuda_version=returning((12, 8)))
        importing.enter_context(
            mock.patch.object(torch.version, "cuda", torch.version.cuda or "12.8")
        )

    after_import("deepspeed.ops.op_builder.builder", stand_in)
    after_import("deepspeed.git_version_info", lambda _: importing.close())


def _load(_: Any, builder: Any, *__: Any, **___: Any) -> Any:
    if builder.name not in _OPS:
        refuse(f"DeepSpeed's compiled op `{builder.name}`")
    return _OPS[builder.name]()


def _in_float32(update: Callable[..., Any], tensors: Sequence[Tensor], *numbers: Any) -> Any:
    """Each kernel takes a gradient and then what it updates, and computes in float32 at least."""
    with torch.no_grad():
        wide = [one.to(torch.promote_types(one.dtype, torch.float32)) for one in tensors]
        result = update(*wide, *numbers)
        for tensor, values in zip(tensors[1:], wide[1:], strict=True):
            tensor.data.copy_(values)
    return result


def _adam(gradient: Tensor, param: Tensor, mean: Tensor, square: Tensor, *numbers: Any) -> None:
    rate, beta1, beta2, epsilon, step, is_decoupled, corrects_bias, decay = numbers
    if not is_decoupled:
        gradient = gradient + decay * param
    mean.lerp_(gradient, 1 - beta1)
    square.lerp_(gradient.square(), 1 - beta2)
    first, second = (1 - beta1**step, 1 - beta2**step) if corrects_bias else (1, 1)
    update = mean / first / ((square / second).sqrt() + epsilon)
    param -= rate * (update + decay * param if is_decoupled else update)


def _lion(gradient: Tensor, param: Tensor, mean: Tensor, *numbers: Any) -> None:
    rate, beta1, beta2, _, decay = numbers
    is_positive = mean.lerp(gradient, 1 - beta1) > 0
    param.mul_(1 - rate * decay).sub_(is_positive * 2 - 1, alpha=rate)
    mean.lerp_(gradient, 1 - beta2)


def _adagrad(gradient: Tensor, param: Tensor, squares: Tensor, *numbers: Any) -> None:
    rate, epsilon, decay = numbers
    gradient = gradient + decay * param
    squares += gradient.square()
    param -= rate * gradient / (squares.sqrt() + epsilon)


def _lamb(gradient: Tensor, param: Tensor, mean: Tensor, square: Tensor, *numbers: Any) -> Tensor:
    rate, beta1, beta2, most, least, epsilon, scale, step, adds_outside, corrects_bias, decay = (
        numbers
    )
    mean.lerp_(gradient / scale, 1 - beta1)
    square.lerp_((gradient / scale).square(), 1 - beta2)
    root = square.sqrt() + epsilon if adds_outside else (square + epsilon).sqrt()
    update = mean / root + decay * param
    norms = param.norm(), update.norm()
    trust = torch.where(
        (norms[0] > 0) & (norms[1] > 0), (norms[0] / norms[1]).clamp(least, most), 1
    )
    param -= (
        rate
        * (math.sqrt(1 - beta2**step) / (1 - beta1**step) if corrects_bias else 1)
        * trust
        * update
    )
    return trust


def _on_each(update: Callable[..., None]) -> Callable[..., None]:
    def apply(_: int, __: Tensor, lists: Sequence[Sequence[Tensor]], *numbers: Any) -> None:
        for tensors in zip(*lists, strict=True):
            _in_float32(update, tensors, *numbers)

    return apply


def _fused_lamb(
    param: Tensor, copy: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, *numbers: Any
) -> Any:
    trust = _in_float32(_lamb, (gradient, param, mean, square), *numbers)
    if copy.numel():
        copy.data.copy_(param)
    return trust


class _OnHost:
    """An optimizer makes one for itself. It has none of the fused forms that DeepSpeed asks for."""

    adam_copy_supported = adam_grad_scale_supported = returning(False)
    create_lion = create_adagrad = returning(0)
    destroy_adam = destroy_lion = destroy_adagrad = returning(0)

    def create_adam(self, *settings: Any) -> None:
        self._is_decoupled = settings[6]

    def adam_update(self, _: int, step: int, *rest: Any) -> None:
        *numbers, decay, corrects_bias, param, gradient, mean, square = rest
        numbers += [step, self._is_decoupled, corrects_bias, decay]
        _in_float32(_adam, (gradient, param, mean, square), *numbers)

    def lion_update(self, _: int, step: int, *rest: Any) -> None:
        *numbers, decay, param, gradient, mean = rest
        _in_float32(_lion, (gradient, param, mean), *numbers, step, decay)

    def adagrad_update(self, _: int, __: int, *rest: Any) -> None:
        *numbers, param, gradient, squares = rest
        _in_float32(_adagrad, (gradient, param, squares), *numbers)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"DeepSpeed's compiled function `{name}`")


_OPS: dict[str, Callable[[], object]] = {
    "fused_adam": lambda: SimpleNamespace(multi_tensor_adam=_on_each(_adam)),
    "fused_lion": lambda: SimpleNamespace(multi_tensor_lion=_on_each(_lion)),
    "fused_lamb": lambda: SimpleNamespace(lamb=_fused_lamb),
    **dict.fromkeys(("cpu_adam", "cpu_lion", "cpu_adagrad"), _OnHost),
}
