"""Working out where each rank's tensors lie in the reference's, with nothing asked of the user.

DTensor and FSDP say so themselves. A script that cuts tensors by hand, or numbers its experts or
stages from 0 on each rank, does not. Its pieces are looked for by their values, which works if
every process draws the whole tensor from one seed. Else they are taken to lie in rank order.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from shardcheck._core.placement import Array
from shardcheck._script.mesh_tensors import Held, MeshTensors
from shardcheck._script.values import digest

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Whole:
    """A tensor of the reference, with the values that its own code has given it."""

    name: str
    path: str
    kind: str
    values: Array


@dataclass(eq=False)
class Place:
    held: Held
    whole: str
    positions: Array | None = None  # Row-major, for each element of `held`; None if they are equal.
    is_guess: bool = False


class Layout:
    def __init__(self, mesh: MeshTensors) -> None:
        self.places: dict[str, list[Place]] = defaultdict(list)  # By the whole's name.
        self._mesh = mesh
        self._free = list(mesh.held)
        # A model that is built again, as to load a checkpoint, is cut as it was the first time.
        self._earlier: dict[tuple[int, str, tuple[int, ...]], tuple[str, Place]] = {}
        self._rows: dict[tuple[object, ...], dict[int, Array]] = {}
        self._partitions: dict[int, dict[int, int]] = {}

    def add(self, wholes: Sequence[Whole], step: int) -> list[Place]:
        """Find the pieces of one model's tensors. A whole for which that fails gets none."""
        free = [one for one in self._free if one.step == step]
        places = self._as_before(wholes, free)
        done = {place.whole for place in places}
        taken = {place.held for place in places}
        rest = [one for one in wholes if one.name not in done]
        matches, guessed = self._match(rest, [one for one in free if one not in taken])
        # Matrices come first, as they show how their biases are cut.
        for whole in sorted(rest, key=lambda one: -one.values.ndim):
            found = self._cut(whole, [held for held, own in matches.items() if own is whole])
            for place in found:
                place.is_guess |= place.held in guessed
                self._earlier[place.held.rank, place.held.path, place.held.shape] = (
                    whole.path,
                    place,
                )
            places += found
        for place in places:
            self.places[place.whole].append(place)
        taken = {place.held for place in places}
        self._free = [one for one in self._free if one not in taken]
        return places

    def _as_before(self, wholes: Sequence[Whole], free: Sequence[Held]) -> list[Place]:
        by_path = {one.path: one.name for one in wholes}
        places = []
        for held in free:
            path, old = self._earlier.get((held.rank, held.path, held.shape), ("", None))
            if old and old.held.step < held.step and path in by_path:
                places.append(Place(held, by_path[path], old.positions, old.is_guess))
        return places

    def _match(
        self, wholes: Sequence[Whole], free: Sequence[Held]
    ) -> tuple[dict[Held, Whole], set[Held]]:
        """Which whole each is a piece of, and those for which only their order says so."""
        names = {one.name for one in free}
        renumbered = {_pattern(one.name) for one in wholes if one.name not in names}
        by_name = {one.name: one for one in wholes if _pattern(one.name) not in renumbered}
        matches = {one: by_name[one.name] for one in free if one.name in by_name}
        wholes = [one for one in wholes if one.name not in by_name]
        free = [one for one in free if one not in matches]
        if not wholes:
            return matches, set()
        by_value = self._match_by_value(wholes, free)
        if set(by_value.values()) == set(wholes):
            return matches | by_value, set()
        by_order = self._match_by_order(wholes, free, lambda one: _pattern(one.path))
        if set(by_order.values()) != set(wholes):
            by_order = self._match_by_order(wholes, free, lambda one: one.path.rpartition(".")[2])
        return matches | by_order, set(by_order)

    def _match_by_value(self, wholes: Sequence[Whole], free: Sequence[Held]) -> dict[Held, Whole]:
        digests = {one: digest(one.values) for one in wholes}
        counts = Counter(digests.values())
        unique = {key: one for one, key in digests.items() if counts[key] == 1}
        shapes = {one.values.shape for one in wholes}
        keys = {one: digest(self._mesh.initial(one)) for one in free if one.shape in shapes}
        matches = {one: unique[key] for one, key in keys.items() if key in unique}
        # Norms all start at 1. They are renamed as the nearest tensor with telling values is.
        by_name = {one.name: one for one in wholes}
        told = list(matches.items())
        for held in keys.keys() - matches.keys():
            neighbours = [(one.name, whole.name) for one, whole in told if one.rank == held.rank]
            for own, theirs in sorted(neighbours, key=lambda one: -_shared(one[0], held.name)):
                whole = by_name.get(_renamed(held.name, own, theirs))
                if whole and digests[whole] == keys[held]:
                    matches[held] = whole
                    break
        return matches

    def _match_by_order(
        self, wholes: Sequence[Whole], free: Sequence[Held], kind: Callable[[Whole | Held], str]
    ) -> dict[Held, Whole]:
        matches: dict[Held, Whole] = {}
        kinds = {kind(one) for one in wholes}
        by_rank = _grouped([one for one in free if kind(one) in kinds], lambda one: one.rank)
        for roles in (("initial", "gradient"), ("initial",)):
            alike = _grouped(
                by_rank.values(),
                lambda own, roles=roles: tuple(self._mesh.key(one, *roles) for one in own),
            )
            for name in kinds:
                wanted = [one for one in wholes if kind(one) == name]
                columns = [
                    column
                    for ranks in alike.values()
                    for column in zip(
                        *([one for one in own if kind(one) == name] for own in ranks), strict=True
                    )
                ]
                if len(columns) == len(wanted):
                    for column, whole in zip(columns, wanted, strict=True):
                        matches = dict.fromkeys(column, whole) | matches
        return matches

    def _cut(self, whole: Whole, pieces: Sequence[Held]) -> list[Place]:
        shape = whole.values.shape
        if all(one.shape == shape for one in pieces):
            return [Place(one, whole.name) for one in pieces]
        if any(len(one.shape) != len(shape) for one in pieces):
            return []
        dims = {dim for one in pieces for dim, size in enumerate(shape) if one.shape[dim] != size}
        if len(dims) != 1:
            return []
        dim = dims.pop()
        sibling = whole.name.rpartition(".")[0], shape[dim], *(one.shape[dim] for one in pieces)
        rows, is_guess = self._rows_by_value(whole, pieces, dim), False
        if rows is None:
            rows, is_guess = self._rows.get(sibling), True
        if rows is None or rows.keys() != {one.rank for one in pieces}:
            rows = self._rows_in_order(pieces, dim, shape[dim])
        if rows is None:
            return []
        self._rows[sibling] = rows
        numbers = np.arange(math.prod(shape)).reshape(shape)
        padded = np.concatenate([numbers, np.full_like(numbers.take([0], dim), -1)], dim)
        return [
            Place(one, whole.name, padded.take(rows[one.rank], dim).reshape(-1), is_guess)
            for one in pieces
        ]

    def _rows_by_value(
        self, whole: Whole, pieces: Sequence[Held], dim: int
    ) -> dict[int, Array] | None:
        """For each rank, the indices along `dim` of the slices that it has."""
        index = {one.tobytes(): at for at, one in enumerate(np.moveaxis(whole.values, dim, 0))}
        if len(index) < whole.values.shape[dim]:
            return None
        rows = {
            held.rank: np.array(
                [
                    index.get(one.tobytes(), -1)
                    for one in np.moveaxis(self._mesh.initial(held), dim, 0)
                ],
                dtype=np.int64,
            )
            for held in pieces
        }
        found = np.unique(np.concatenate(list(rows.values())))
        return rows if np.array_equal(found, np.arange(len(index))) else None

    def _rows_in_order(
        self, pieces: Sequence[Held], dim: int, size: int
    ) -> dict[int, Array] | None:
        # Shards may start equal and replicas may be wrong, so no one test tells them apart.
        known = self._partitions.get(-(-size // max(one.shape[dim] for one in pieces)), {})
        tests: list[Callable[[Held], Hashable]] = [
            lambda one: self._mesh.key(one, "initial"),
            lambda one: self._mesh.key(one, "initial", "gradient"),
            lambda one: known.get(one.rank),
            lambda one: one.rank,
        ]
        for test in tests:
            shards = list(_grouped(pieces, test).values())
            ends = np.cumsum([shard[0].shape[dim] for shard in shards])
            # Only the last shard may be padded.
            if ends[-1] == size or size < ends[-1] < size + shards[-1][0].shape[dim]:
                self._partitions[len(shards)] = {
                    one.rank: number for number, shard in enumerate(shards) for one in shard
                }
                return {
                    one.rank: np.minimum(np.arange(end - one.shape[dim], end), size)
                    for end, shard in zip(ends, shards, strict=True)
                    for one in shard
                }
        return None


def _grouped(items: Iterable[T], key: Callable[..., Hashable]) -> dict[Hashable, list[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _shared(first: str, second: str) -> int:
    """How many dotted parts they begin with in common."""
    pairs = zip(first.split("."), second.split("."), strict=False)
    return next((at for at, (a, b) in enumerate(pairs) if a != b), len(first))


def _renamed(name: str, example: str, into: str) -> str:
    """`name`, changed at its start as `example` is changed `into` something."""
    old, new = example.split("."), into.split(".")
    while old and new and old[-1] == new[-1]:
        old.pop(), new.pop()
    parts = name.split(".")
    if parts[: len(old)] == old:
        return ".".join(new + parts[len(old) :])
    # A layer of a stage that is numbered from 0 is shifted as its neighbour is.
    at = len(old) - 1
    if old and new and parts[:at] == old[:at] and (parts[at] + old[at] + new[-1]).isdigit():
        number = int(parts[at]) + int(new[-1]) - int(old[at])
        return ".".join([*new[:-1], str(number), *parts[at + 1 :]])
    return name
