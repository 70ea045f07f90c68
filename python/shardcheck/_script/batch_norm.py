"""Batch norm on a rank's own samples, which is usual, and which the reference then does too."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from shardcheck._script.origins import Origins
from shardcheck._script.training import Training


def note_local_batch_norm(training: Training, patches: ExitStack) -> None:
    forward = _BatchNorm.forward  # SyncBatchNorm has its own.

    def forward_and_note(module: Any, batch: torch.Tensor) -> torch.Tensor:
        if (member := training.models.member(module)) and _uses_the_batch(module):
            member.has_own_statistics = True
            training.log.clue("local-batch-norm", name=member.name, **training.site())
        return forward(module, batch)

    patches.enter_context(mock.patch.object(_BatchNorm, "forward", forward_and_note))


def split_batch_norm(
    training: Training, origins: Origins, names: set[str], patches: ExitStack
) -> None:
    """The norms in `names` take each rank's rows of the joined batch by themselves."""
    forward = _BatchNorm.forward

    def forward_by_rank(module: Any, batch: torch.Tensor) -> torch.Tensor:
        member, shares = training.models.member(module), origins.shares
        if not member or member.name not in names or not _uses_the_batch(module):
            return forward(module, batch)
        member.has_own_statistics = True
        if len(shares) < 2 or len(batch) % sum(shares):
            return forward(module, batch)
        parts = batch.split([share * len(batch) // sum(shares) for share in shares])
        first = forward(module, parts[0])
        # DDP hands rank 0's running statistics to the others, so only its rows may move them.
        with mock.patch.object(module, "track_running_stats", False):
            return torch.cat([first, *(forward(module, part) for part in parts[1:])])

    patches.enter_context(mock.patch.object(_BatchNorm, "forward", forward_by_rank))


def _uses_the_batch(module: Any) -> bool:
    return bool(module.training or module.running_mean is None)
