"""The virtual GPU: code written for CUDA and NCCL takes its real path on CPU ranks.

All Python code, PyTorch's too, sees GPUs. Beneath it every tensor is a CPU tensor, whose storage
says on which GPU it is meant to be. docs/virtual-gpu.md has what is stood in for, and what is not.
"""

from __future__ import annotations

from contextlib import ExitStack

from shardcheck._torch.gpu import (
    attention,
    batch_norm,
    buckets,
    collectives,
    compiling,
    deepspeed_ops,
    devices,
    everywhere,
    functions,
    generators,
    legacy_types,
    memory,
    ops,
    refusals,
    streams,
)
from shardcheck._torch.gpu.autocast import keep_full_precision
from shardcheck._torch.gpu.everywhere import run_everywhere
from shardcheck._torch.gpu.residence import gpu_of, is_on_gpu

__all__ = ["gpu_of", "install", "is_on_gpu", "keep_full_precision", "run_everywhere"]


def install(gpu_count: int, patches: ExitStack) -> None:
    """Until `patches` closes, this process has that many GPUs.

    Call it before the user's libraries are imported, as they bind what they find, and before any
    other dispatch mode is entered, so that those see each op as it was asked for.
    """
    refusals.install(patches)
    devices.install(gpu_count, patches)
    generators.install(gpu_count, patches)
    for part in (memory, streams, legacy_types, compiling, attention, batch_norm, collectives):
        part.install(patches)
    buckets.install(patches)
    deepspeed_ops.install(patches)
    everywhere.install(patches)
    functions.install(patches)
    run_everywhere(ops.GpuOps, patches)
