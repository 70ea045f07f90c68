"""The frameworks that can be recorded."""

from __future__ import annotations

import dataclasses
from typing import Literal

from shardcheck._core.system import IS_LINUX
from shardcheck._launch.job import Framework

FrameworkName = Literal["torch", "paddle"]

TORCH = Framework(
    name="torch",
    rank_module="shardcheck._torch.rank",
    # On macOS, the system's libraries that PyTorch loads do not survive a fork.
    start_method="forkserver" if IS_LINUX else "spawn",
    preloaded=("shardcheck._script.preloaded",),
)
# Paddle starts threads as it is imported, so it cannot be forked.
PADDLE = Framework(name="paddle", rank_module="shardcheck._paddle.rank", start_method="spawn")


def torch_for(code: str) -> Framework:
    """These libraries import Inductor, which would take each rank of each run three seconds."""
    is_slow = "deepspeed" in code or "torchtitan" in code
    more = ["torch._inductor.compile_fx", "torch._inductor.lowering"] if is_slow else []
    return dataclasses.replace(TORCH, preloaded=[*TORCH.preloaded, *more])


def framework_named(name: str) -> Framework:
    for framework in (TORCH, PADDLE):
        if framework.name == name:
            return framework
    raise ValueError(f'`framework` is "torch" or "paddle", not {name!r}')
