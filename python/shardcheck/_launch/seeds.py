"""Random numbers for a script that does not seed itself."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from shardcheck._launch.forks import at_users_fork


def seed_process(seed: int, seed_framework: Callable[[int], None]) -> None:
    random.seed(seed)
    np.random.seed(seed)
    seed_framework(seed)


def seed_as_torchrun(seed: int, rank: int, seed_framework: Callable[[int], None]) -> None:
    """Each rank gets other numbers, as from the system's entropy, but the same in every run."""
    entropy = random.Random(f"{seed} {rank}")
    seed_process(entropy.getrandbits(32), seed_framework)

    # These are for generators that the script makes with no seed, such as `default_rng()`.
    np.random.bit_generator.randbits = entropy.getrandbits  # type: ignore[attr-defined]
    given_seed = random.Random.seed

    def seed_generator(generator: random.Random, a: Any = None, version: int = 2) -> None:
        given_seed(generator, for_python.getrandbits(128) if a is None else a, version)

    # It is apart from NumPy's, since libraries draw on it for the names of temporary files.
    for_python = random.Random(entropy.getrandbits(128))
    random.Random.seed = seed_generator  # type: ignore[method-assign,assignment]
    forks = 0

    def count_fork() -> None:
        nonlocal forks
        forks += 1

    def reseed_child() -> None:
        for source in (entropy, for_python):
            source.seed(source.getrandbits(128) + forks)

    at_users_fork(before=count_fork, after_in_child=reseed_child)
