"""The combinations of ranks and flags that one check of a script runs."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardcheck._api.preparation import Train
from shardcheck._core.mesh import Mesh
from shardcheck._launch.script import Script

# For each flag, its values. None leaves the flag out, and True gives it with no value.
Variations = Mapping[str, Sequence[object]]

_MOST_COMBINATIONS = 1024


@dataclass
class Combination:
    train: Train
    mesh: Mesh
    settings: dict[str, str] = field(default_factory=dict)  # As the report shows them.


def combinations(script: Script, meshes: Sequence[Mesh], vary: Variations) -> list[Combination]:
    flags = {flag if flag.startswith("-") else f"--{flag}": own for flag, own in vary.items()}
    for flag, values in flags.items():
        if isinstance(values, str) or not values:
            raise ValueError(f"`vary` needs a list of values for {flag}")
    if (count := len(meshes) * math.prod(map(len, flags.values()))) > _MOST_COMBINATIONS:
        raise ValueError(f"that makes {count} combinations, and at most {_MOST_COMBINATIONS} run")
    found = []
    for mesh, *values in itertools.product(meshes, *flags.values()):
        assert isinstance(mesh, Mesh)
        settings = {"world": str(mesh.rank_count)} if len(meshes) > 1 else {}
        words = list(script.arguments)
        for flag, value in zip(flags, values, strict=True):
            is_left_out = value is None or value is False
            words += [] if is_left_out else [flag] if value is True else [flag, str(value)]
            if len(flags[flag]) > 1:
                settings[flag] = "null" if is_left_out else "true" if value is True else str(value)
        found.append(Combination(dataclasses.replace(script, arguments=words), mesh, settings))
    return found
