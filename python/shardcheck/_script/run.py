"""One of the runs of a script that a check needs. Only the ranks import PyTorch for it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from shardcheck._script.data_plan import Usage


@dataclass(kw_only=True)
class Run:
    """`written` has the script's own types and dropout. The others are in float64, with none.

    `widened` is the mesh so, `reference` replays that on one rank, and `nudged` is the mesh with
    its params moved along `direction`. `beside` is as written too, but of a function whose values
    are recorded already, and must not disturb it.
    """

    kind: Literal["written", "widened", "reference", "nudged", "beside"]
    folder: Path
    steps: int | None
    mesh_folder: Path | None = None  # The widened run's.
    usage: Usage | None = None
    is_alone: bool = False  # The reference is given only the first rank's data.
    loss_scale: float = 1
    direction: int = 0
    adapters: Mapping[str, str] = field(default_factory=dict)

    def __call__(self) -> AbstractContextManager[None]:
        from shardcheck._script.task import watching

        return watching(self)
