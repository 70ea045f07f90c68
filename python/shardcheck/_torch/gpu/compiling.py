"""`torch.compile` keeps its wrappers, and so the names of params, but runs the code eagerly."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from shardcheck._torch.gpu.patching import wrap


def _compile(compile_: Callable[..., Any], model: Any = None, **options: Any) -> Any:
    # Naming any backend imports them all, which takes seconds and asks the driver for the card.
    return compile_(model, backend=_eager, disable=options.get("disable", False))


def _eager(graph: Any, _: object) -> Any:
    return graph.forward


def install(patches: ExitStack) -> None:
    # Seeing a GPU, Transformers would download compiled kernels in place of its own layers.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
    wrap(patches, torch, "compile", _compile)
    patches.enter_context(torch.compiler.set_stance("force_eager"))
