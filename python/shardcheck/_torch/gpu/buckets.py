"""DDP's buckets, which its C++ makes on "the device of the params", and so on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from shardcheck._torch.gpu.patching import wrap
from shardcheck._torch.gpu.residence import destination, first_gpu


def install(patches: ExitStack) -> None:
    for name in ("_ddp_init_helper", "_pre_forward"):  # The second rebuilds them.
        wrap(patches, DistributedDataParallel, name, _on_gpu_of_params)


def _on_gpu_of_params(method: Callable[..., Any], ddp: Any, /, *args: Any, **kwargs: Any) -> Any:
    before, destination.implied = destination.implied, first_gpu(ddp._module_parameters[:1])
    try:
        return method(ddp, *args, **kwargs)
    finally:
        destination.implied = before
