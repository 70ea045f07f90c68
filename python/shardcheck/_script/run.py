"""One of the runs of a script that a check needs. Only the ranks import PyTorch for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shardcheck._script.data_plan import Usage


@dataclass(kw_only=True)
class Run:
    """`written` has the script's own types and dropout. The others are in float64, with none.

    `widened` is the mesh so, `reference` replays that on one rank, and `nudged` is the mesh with
    its params moved along `direction`.
    """

    kind: Literal["written", "widened", "reference", "nudged"]
    train: Callable[[], object]
    folder: Path
    steps: int | None
    mesh_folder: Path | None = None  # The widened run's.
    usage: Usage | None = None
    is_alone: bool = False  # The reference is given only the first rank's data.
    loss_scale: float = 1
    direction: int = 0

    def __call__(self) -> None:
        from shardcheck._script.task import carry_out

        carry_out(self)
