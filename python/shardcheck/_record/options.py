"""What a rank is to record, and for how long."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from shardcheck._core.naming import Naming


@dataclass(kw_only=True)
class RecordOptions:
    naming: Naming = field(default_factory=Naming)
    values: bool = True  # Record tensors, and not only calls.
    races: bool = True  # Record the accesses and events from which races are found.
    steps: int | None = None  # Stop recording after this many optimizer steps.
    ends_script: bool = False  # After `steps`, stop the user's code too.
    weights_from: Path | None = None  # Start from the initial params of this one-rank record.
    # What else watches the user's code.
    watching: Callable[[], AbstractContextManager[None]] = nullcontext
