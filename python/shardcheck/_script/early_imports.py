"""Importing a script's libraries before a run is set up, and seeing whether that has mattered."""

from __future__ import annotations

import collections
import gc
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader

from shardcheck._launch.forks import fork_rank
from shardcheck._launch.lifetime import descendants
from shardcheck._launch.script import Script
from shardcheck._record.sites import is_users_file
from shardcheck._script.widening import is_narrow_policy
from shardcheck._torch.gpu.patching import note_importers

# A run has to see these being made, to widen them or to follow them.
_WATCHED = (torch.optim.Optimizer, torch.amp.GradScaler, DataLoader)
# Arrow's allocator only tidies up in this one, and does without it after a fork.
_FORKABLE_THREADS = {"jemalloc_bg_thd"}


def import_early(script: Script, statements: Sequence[str]) -> bool:
    """Whether a fork of this process is now as good as a rank that imports for itself."""
    modules, threads = set(sys.modules), _threads()
    script.prepare_imports()
    arguments: Any = _Arguments(script.target)
    sys.argv = arguments
    for statement in statements:
        exec(statement, {})
    imported = _namespaces(sys.modules.keys() - modules)
    note_importers(imported)
    return not (
        arguments.were_read
        or sys.argv is not arguments
        or any(is_users_file(names["__file__"]) for names in imported)
        or torch.distributed.is_initialized()
        or not _threads() <= threads
        or len(descendants([os.getpid()])) > 1
        # Those from before this process began are frozen, and so are left out.
        or any(map(_must_be_watched, gc.get_objects()))
    )


class _Arguments(collections.UserList[str]):
    """The runs differ in all but the first, so a library must not have read the rest."""

    def __init__(self, target: str) -> None:
        self._target = target
        self.were_read = False

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self._target if self._is_early and index == 0 else self.data[index]

    @property
    def _is_early(self) -> bool:
        """Later, a library may still hold this object, and is given the run's own arguments."""
        return isinstance(sys.argv, _Arguments)

    @property
    def data(self) -> list[str]:  # type: ignore[override]
        self.were_read = True
        return [self._target] if self._is_early else sys.argv


def _namespaces(names: Iterable[str]) -> list[dict[str, Any]]:
    """Those of plain modules that have a file. Asking a lazy one for anything would load it."""
    plain = [vars(sys.modules[name]) for name in names if type(sys.modules[name]) is ModuleType]
    return [namespace for namespace in plain if namespace.get("__file__")]


def _threads() -> set[str]:
    """Those that a fork would lose. Some pools end as one begins, and start again when needed."""
    if (pid := fork_rank()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    return {
        task.name
        for task in Path("/proc/self/task").iterdir()
        if (task / "comm").read_text().strip() not in _FORKABLE_THREADS
    }


def _must_be_watched(value: Any) -> bool:
    kind = type(value)  # `isinstance` would ask lazy objects for their class.
    if issubclass(kind, torch.Tensor):
        # Several libraries keep a constant, which is widened wherever it is used.
        is_constant = value.ndim == 0 and not value.requires_grad
        return bool(value.is_floating_point() and value.numel() and not is_constant)
    return issubclass(kind, _WATCHED) or is_narrow_policy(value)
