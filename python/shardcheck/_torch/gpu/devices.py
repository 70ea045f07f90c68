"""The GPUs that `torch.cuda` and `torch.accelerator` report, and which of them is current."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from shardcheck._torch.gpu.patching import replace, returning, wrap
from shardcheck._torch.gpu.residence import HOST

_NCCL_VERSION = (2, 27, 5)


@dataclass(frozen=True)
class Card:
    """An A100's figures: it has bfloat16, and no library expects FP8 or TMA kernels of it."""

    name: str = "Virtual GPU"
    major: int = 8
    minor: int = 0
    total_memory: int = 80 << 30
    multi_processor_count: int = 108
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 48 << 10
    L2_cache_size: int = 40 << 20
    warp_size: int = 32
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    gcnArchName: str = "Virtual GPU"
    uuid: str = "00000000-0000-0000-0000-000000000000"


class _Current(threading.local):
    index = 0  # As in CUDA, each thread starts on the first.


_current = _Current()


def current_gpu() -> int:
    return _current.index


def gpu_named(device: object) -> int | None:
    """The GPU that a `device` argument names: `HOST` for the CPU, and None for anything else."""
    if isinstance(device, str):
        with torch._C.DisableTorchFunction():
            device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "cuda":
            return HOST if device.type == "cpu" else None
        device = _current.index if device.index is None else device.index
    if not isinstance(device, int) or isinstance(device, bool):
        return None
    if device < 0:
        raise RuntimeError("Device index must not be negative")
    # An index past the last GPU is let through, as the user's nodes may have more than ours.
    torch.cuda._initialized = True
    return device


def gpu_or_current(device: object) -> int:
    gpu = gpu_named("cuda" if device is None else device)
    if gpu is None or gpu == HOST:
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return gpu


def device_of(gpu: int) -> torch.device:
    with torch._C.DisableTorchFunction():
        return torch.device("cpu") if gpu == HOST else torch.device("cuda", gpu)


def _exchange(index: int) -> int:
    """Make a GPU current, and return the one that was. A negative index changes nothing."""
    if index < 0:
        return -1
    previous, _current.index = _current.index, gpu_or_current(index)
    return previous


def _initialize() -> None:
    torch.cuda._initialized = True


def _call_now(function: Callable[[], object], **_: Any) -> None:
    function()


def _profile_the_cpu(make: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    kwargs.pop("use_cuda", None)
    make(*args, **kwargs | {"use_device": None, "use_cpu": True})


def install(gpu_count: int, patches: ExitStack) -> None:
    card, cuda = Card(), torch.device("cuda")
    replace(
        patches,
        torch.cuda,
        _initialized=False,
        _lazy_init=_initialize,
        _lazy_call=_call_now,
        _exchange_device=_exchange,
        _maybe_exchange_device=_exchange,
        is_available=returning(True),
        device_count=returning(gpu_count),
        current_device=current_gpu,
        get_device_properties=returning(card),
        get_arch_list=lambda: [f"sm_{card.major}{card.minor}"],
        is_bf16_supported=returning(True),
        is_tf32_supported=returning(True),
        can_device_access_peer=returning(True),
        is_current_stream_capturing=returning(False),
        set_sync_debug_mode=returning(None),
        get_sync_debug_mode=returning(0),
        _sleep=returning(None),
    )
    replace(
        patches,
        torch._C,
        _cuda_setDevice=_exchange,
        _cuda_getDevice=current_gpu,
        _get_accelerator=returning(cuda),
        _accelerator_getAccelerator=returning(cuda),
        _accelerator_getDeviceIndex=current_gpu,
        _accelerator_setDeviceIndex=_exchange,
        _accelerator_exchangeDevice=_exchange,
        _accelerator_maybeExchangeDevice=_exchange,
    )
    # Recurrent layers would pack their weights for cuDNN, in the builds that have it.
    replace(patches, torch.backends.cudnn, is_acceptable=returning(False))
    replace(patches, torch.cuda.nccl, version=returning(_NCCL_VERSION))
    replace(patches, torch.backends.cuda, is_built=returning(True))
    # These only speak to a profiler or a monitor, and none is attached.
    for name in ("utilization", "memory_usage", "temperature", "power_draw", "clock_rate"):
        replace(patches, torch.cuda, **{name: returning(0)})
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        replace(patches, torch.cuda.nvtx, **{name: returning(0)})
    replace(patches, torch.cuda.profiler, start=returning(None), stop=returning(None))
    wrap(patches, torch.autograd.profiler.profile, "__init__", _profile_the_cpu)
