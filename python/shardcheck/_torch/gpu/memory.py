"""The allocator's queries, pinned memory, and the GPUs that a saved tensor names."""

from __future__ import annotations

import collections
from contextlib import ExitStack
from typing import Any

import torch

from shardcheck._torch.gpu.devices import Card, gpu_or_current
from shardcheck._torch.gpu.patching import replace, returning, wrap
from shardcheck._torch.gpu.residence import HOST, gpu_of_memory, mark_memory, memories

_PINNED = "_virtual_gpu_pinned"
_BEFORE_THE_CPU = 1  # PyTorch asks its packages in this order, and the CPU's number is 10.


def mark_pinned(tensor: torch.Tensor) -> torch.Tensor:
    for memory in memories(tensor):
        setattr(memory, _PINNED, True)
    return tensor


def is_pinned(tensor: torch.Tensor, device: object = None) -> bool:
    return any(hasattr(memory, _PINNED) for memory in memories(tensor))


def pin(tensor: torch.Tensor, device: object = None) -> torch.Tensor:
    return tensor if is_pinned(tensor) else mark_pinned(tensor.clone())


def _location_of(storage: Any) -> str | None:
    gpu = gpu_of_memory(getattr(storage, "_untyped_storage", storage))
    return None if gpu == HOST else f"cuda:{gpu}"


def _restore(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    mark_memory(getattr(storage, "_untyped_storage", storage), gpu_or_current(location))
    return storage


def _storage_at(make: Any, pointer: int, device: torch.device, size: int) -> Any:
    """Recomputation makes storages at the null pointer, for tensors that have no values."""
    if device.type != "cuda":
        return make(pointer, device, size)
    storage = make(pointer, torch.device("cpu"), size)
    mark_memory(storage, gpu_or_current(device))
    return storage


def _statistics(*_: object, **__: object) -> dict[str, int]:
    return collections.defaultdict(int)


def install(patches: ExitStack) -> None:
    total = Card().total_memory
    for module in (torch.cuda, torch.accelerator):
        replace(patches, module, memory_stats=_statistics)
        for name in ("empty_cache", "reset_peak_memory_stats", "reset_accumulated_memory_stats"):
            replace(patches, module, **{name: returning(None)})
    replace(patches, torch.accelerator, get_memory_info=returning((total, total)))
    replace(
        patches,
        torch.cuda,
        mem_get_info=returning((total, total)),
        memory_stats_as_nested_dict=lambda *_, **__: {},
        host_memory_stats=_statistics,
        memory_summary=returning("A virtual GPU keeps no count of its memory."),
        memory_snapshot=lambda *_, **__: [],
        device_memory_used=returning(0),
        get_allocator_backend=returning("native"),
        get_per_process_memory_fraction=returning(1.0),
        set_per_process_memory_fraction=returning(None),
        reset_max_memory_allocated=returning(None),
        reset_max_memory_cached=returning(None),
        ipc_collect=returning(None),
    )
    replace(
        patches,
        torch.cuda.memory,
        _record_memory_history=returning(None),
        _set_allocator_settings=returning(None),
        _snapshot=lambda *_, **__: {"segments": [], "device_traces": []},
    )
    wrap(patches, torch._C, "_construct_storage_from_data_pointer", _storage_at)
    serialization = torch.serialization
    replace(patches, serialization, _package_registry=list(serialization._package_registry))
    serialization.register_package(_BEFORE_THE_CPU, _location_of, _restore)
