"""What Python code sees of tensors: their devices, and the functions that take or change one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import FrameType
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dispatch import OpDispatcher
from torch.distributed.tensor._random import OffsetBasedRNGTracker
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext, _device_constructors

from shardcheck._record.sites import frames
from shardcheck._torch.gpu import autocast, legacy_types, memory
from shardcheck._torch.gpu.devices import device_of, gpu_named, gpu_or_current
from shardcheck._torch.gpu.everywhere import run_everywhere, with_function_modes
from shardcheck._torch.gpu.patching import replace, wrap
from shardcheck._torch.gpu.residence import (
    HOST,
    destination,
    first_gpu,
    gpu_of,
    mark,
    mark_memory,
)
from shardcheck._torch.plain_ops import tensors_in

Keywords = dict[str, Any]

_CPU = torch.device("cpu")
# They make their result from data, with no op that the dispatch mode could mark.
_FROM_DATA = frozenset({"tensor", "new_tensor", "new", "__deepcopy__"})
_BACKWARD = frozenset({"backward", "grad"})


def install(patches: ExitStack) -> None:
    # DTensor names its mesh's device here, beneath the call that the mode is handling.
    wrap(patches, OffsetBasedRNGTracker, "_get_device_state", with_function_modes)
    if hasattr(OpDispatcher, "_dispatch_fast_path_python_tail"):
        wrap(patches, OpDispatcher, "_dispatch_fast_path_python_tail", _end_of_dtensor_op)
    make_wrapper = functools.partial(_make_wrapper, torch.Tensor._make_wrapper_subclass)
    replace(patches, torch.Tensor, _make_wrapper_subclass=staticmethod(make_wrapper))
    run_everywhere(GpuFunctions, patches)


class GpuFunctions(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Keywords | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return _attribute(func, *args)
        if isinstance(func, torch._ops.OpOverload) and not _names_gpu(kwargs):
            return func(*args, **kwargs or {})  # A dispatch mode is passing an op on.
        return _SPECIAL.get(name, _call)(func, args, _with_default_device(func, kwargs or {}))


def _with_default_device(func: Any, kwargs: Keywords) -> Keywords:
    """The mode of `with torch.device(...)` puts itself beneath ours, where it would be too late."""
    if torch._C._len_torch_function_stack() and kwargs.get("device") is None:
        lowest = torch._C._get_function_stack_at(0)
        if isinstance(lowest, DeviceContext) and func in _device_constructors():
            return kwargs | {"device": lowest.device}
    return kwargs


def _names_gpu(kwargs: Keywords | None) -> bool:
    return bool(kwargs) and gpu_named((kwargs or {}).get("device")) not in (None, HOST)


def _attribute(getter: Any, tensor: torch.Tensor, *rest: Any) -> Any:
    value = getter(tensor, *rest)
    name = getattr(getter.__self__, "__name__", "")
    if name not in ("device", "is_cuda", "is_cpu", "grad") or (gpu := gpu_of(tensor)) == HOST:
        return value
    if name == "device":
        return device_of(gpu)
    if name == "grad":
        if value is not None:  # DDP makes its buckets where no mode is told of the device.
            mark(value, gpu)
        return value
    return value if _is_asked_by_us() else name == "is_cuda"


def _is_asked_by_us() -> bool:
    """The recorder asks `is_cuda` to learn whether NCCL itself carries a call."""
    # The question has come down through all of our function modes, and their helpers.
    asker = None
    for frame in itertools.takewhile(_is_ours, frames()):
        if frame.f_code.co_name == "__torch_dispatch__":
            break
        if frame.f_code.co_name == "__torch_function__":
            asker = frame.f_back
    return asker is not None and _is_ours(asker)


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("shardcheck.")


def _call(func: Any, args: Sequence[Any], kwargs: Keywords, asked: int | None = None) -> Any:
    """Call a function on the CPU, having told its ops where their results are meant to be."""
    name = getattr(func, "__name__", "")
    if "device" in kwargs and (asked := gpu_named(kwargs["device"])) is not None:
        kwargs = kwargs | {"device": _CPU}
    if kwargs.get("pin_memory"):
        return memory.mark_pinned(_call(func, args, kwargs | {"pin_memory": False}, asked))
    implied = first_gpu(tensors_in((*args, *kwargs.values())))
    before = destination.asked, destination.implied
    destination.asked, destination.implied = asked, implied
    try:
        if implied != HOST and autocast.is_any_enabled() and name not in _BACKWARD:
            result = autocast.call_on_gpu(func, name, args, kwargs)
        else:
            result = func(*args, **kwargs)
    finally:
        destination.asked, destination.implied = before
    if name in _FROM_DATA and isinstance(result, torch.Tensor):
        mark(result, implied if asked is None else asked)
    return result


def _move(tensor: torch.Tensor, gpu: int, **options: Any) -> Any:
    """A move to another device copies, so that later writes to one side spare the other."""
    options["copy"] = options.get("copy", False) or gpu != gpu_of(tensor)
    return _call(torch.Tensor.to, (tensor,), options | {"device": device_of(gpu)})


def _to(func: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    tensor, *rest = args
    if isinstance(func, torch._ops.OpOverloadPacket) or not isinstance(tensor, torch.Tensor):
        return _call(func, args, kwargs)
    options = dict(kwargs)
    if rest and isinstance(rest[0], torch.Tensor):
        other = rest[0]
        rest[:1] = [other.device if other.is_meta else device_of(gpu_of(other)), other.dtype]
    if rest and not isinstance(rest[0], torch.dtype):
        options["device"] = rest.pop(0)
    gpu = gpu_named(options.get("device"))
    if gpu is None:
        return _call(func, args, kwargs)
    names = ["dtype", "non_blocking", "copy"]
    if rest and isinstance(rest[0], bool):
        names.pop(0)
    return _move(tensor, gpu, **options | dict(zip(names, rest, strict=False)))


def _cuda(func: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    options = dict(zip(("device", "non_blocking"), args[1:], strict=False)) | kwargs
    return _move(args[0], gpu_or_current(options.pop("device", None)), **options)


def _type(func: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    tensor = args[0]
    options = dict(zip(("dtype", "non_blocking"), args[1:], strict=False)) | kwargs
    wanted = options.pop("dtype", None)
    if wanted is None:
        name = func(tensor)
        return name if gpu_of(tensor) == HOST else name.replace("torch.", "torch.cuda.", 1)
    if isinstance(wanted, torch.dtype):
        return _call(func, args, kwargs)
    dtype, is_cuda = legacy_types.parse(wanted)
    gpu = gpu_of(tensor) if is_cuda else HOST
    return _move(tensor, gpu_or_current(None) if is_cuda and gpu == HOST else gpu, dtype=dtype)


def _type_as(func: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    return _to(torch.Tensor.to, (*args, *kwargs.values()), {})


def _as_tensor(func: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    """It shares its argument's memory if it can, which a tensor on another device cannot."""
    gpu = gpu_named(kwargs.get("device"))
    if gpu is None:
        return _call(func, args, kwargs)
    return _move(func(*args, **kwargs | {"device": _CPU}), gpu)


def _device(func: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    """A bare index names a GPU."""
    return func("cuda", *args) if args and isinstance(args[0], int) else func(*args, **kwargs)


def _parse_to(func: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    """`Module.to` reads its arguments with this."""
    if args and isinstance(args[0], torch.Tensor) and gpu_of(args[0]) != HOST:
        args = (gpu_of(args[0]), args[0].dtype, *args[1:])
    if args and type(args[0]) is int:
        args = (device_of(args[0]), *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs = kwargs | {"device": device_of(kwargs["device"])}
    return func(*args, **kwargs)


def _attention(func: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    """The script may have allowed only kernels that the CPU lacks."""
    names = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
    named = dict(zip(names, args, strict=False)) | kwargs
    backends = [SDPBackend.MATH]
    if not isinstance(query := named["query"], DTensor) or gpu_of(query) == HOST:
        backends.append(SDPBackend.FLASH_ATTENTION)
    elif query.dim() == 4 and named.get("attn_mask") is None and not named.get("dropout_p"):
        # DTensor has rules, and context parallelism its ring, only for CUDA's kernels.
        flash = torch.ops.aten._scaled_dot_product_flash_attention
        options = {"is_causal": named.get("is_causal", False), "scale": named.get("scale")}
        return _call(flash, [named[name] for name in names[:3]], options)[0]
    with sdpa_kernel(backends):
        return _call(func, args, kwargs)


_SPECIAL: dict[str, Callable[[Any, Sequence[Any], Keywords], Any]] = {
    "to": _to,
    "cuda": _cuda,
    "cpu": lambda _, args, kwargs: _move(args[0], HOST, **kwargs),
    "type": _type,
    "type_as": _type_as,
    "as_tensor": _as_tensor,
    "asarray": _as_tensor,
    "get_device": lambda _, args, kwargs: gpu_of(*args, *kwargs.values()),
    "pin_memory": lambda _, args, kwargs: memory.pin(*args, **kwargs),
    "is_pinned": lambda _, args, kwargs: memory.is_pinned(*args, **kwargs),
    "device": _device,
    "_parse_to": _parse_to,
    "scaled_dot_product_attention": _attention,
}


def _make_wrapper(make: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor:
    """A tensor subclass gives its device here, where no mode is asked."""
    gpu = gpu_named(kwargs.get("device"))
    if gpu is None or gpu == HOST:
        return make(*args, **kwargs)
    wrapper = make(*args, **kwargs | {"device": _CPU})
    with torch._C.DisableTorchFunction():
        mark_memory(wrapper.untyped_storage(), gpu)
    return wrapper


def _end_of_dtensor_op(finish: Any, dispatcher: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    if op is torch.ops.aten.equal.default:  # The ranks vote in a tensor on the mesh's device.
        return with_function_modes(finish, dispatcher, op, *args, **kwargs)
    return finish(dispatcher, op, *args, **kwargs)
