"""Noting the lines that set seeds and learning rates, which explain replicas that drift."""

from __future__ import annotations

import functools
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.optim import Optimizer

from shardcheck._script.training import Training
from shardcheck._torch.gpu.patching import replace_name


def note_seeds(training: Training, patches: ExitStack) -> None:
    def noting(set_seed: Any) -> Any:
        @functools.wraps(set_seed)
        def set_and_note(seed: int) -> Any:
            training.log.add("clue", what="seeds", **training.site())
            return set_seed(seed)

        return set_and_note

    for module, name in [(torch, "manual_seed"), (torch.cuda, "manual_seed")]:
        replace_name(patches, module, name, noting(getattr(module, name)))


def note_rates(training: Training, patches: ExitStack) -> None:
    """Schedulers and loops alike set a rate by assigning to a param group."""

    class ParamGroup(dict[str, Any]):
        def __setitem__(self, key: str, value: Any) -> None:
            if key == "lr":
                training.log.clue("sets-rate", **training.site())
            super().__setitem__(key, value)

        def __reduce__(self) -> Any:
            return dict, (), None, None, iter(self.items())

    add_group = Optimizer.add_param_group

    @functools.wraps(add_group)
    def add_noting_group(optimizer: Optimizer, group: Any) -> None:
        # A script that makes the group itself may go on changing it, so that one stays as it is.
        is_optimizers_own = isinstance(group, dict) and group.keys() == {"params"}
        add_group(optimizer, ParamGroup(group) if is_optimizers_own else group)

    step = torch.optim.lr_scheduler.LRScheduler.step

    @functools.wraps(step)
    def step_and_note(*args: Any, **kwargs: Any) -> None:
        training.log.clue("sets-rate", **training.site())
        step(*args, **kwargs)

    patches.enter_context(mock.patch.object(Optimizer, "add_param_group", add_noting_group))
    patches.enter_context(
        mock.patch.object(torch.optim.lr_scheduler.LRScheduler, "step", step_and_note)
    )
