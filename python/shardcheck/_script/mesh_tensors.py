"""Reading back the params, buffers and gradients that the ranks of a mesh have recorded."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shardcheck._core.placement import Array
from shardcheck._record.writer import Fields
from shardcheck._script.values import RecordedRun


@dataclass(frozen=True)
class Held:
    """A tensor as one rank knows it. See `Slot`, of which it is the record."""

    rank: int
    name: str
    path: str
    kind: str
    shape: tuple[int, ...]
    holders: tuple[int, ...]
    step: int  # In which it was first used.


class MeshTensors:
    def __init__(self, run: RecordedRun) -> None:
        self.store = run.store
        self._events: dict[tuple[int, str, str, int], Fields] = {}
        used = set()
        for event in run.events("tensor"):
            role = " ".join(filter(None, [event["role"], event.get("key")]))  # "initial master"
            self._events[event["rank"], event["name"], role, event["step"]] = event
            if event["role"] != "initial":
                used.add((event["rank"], event["name"]))
        self.held = [
            Held(
                one["rank"],
                one["name"],
                one["path"],
                one["kind"],
                tuple(one["shape"]),
                tuple(one["holders"] or ()),
                one["step"],
            )
            for one in run.events("slot")
            if (one["rank"], one["name"]) in used
        ]

    def event(self, held: Held, role: str, step: int | None = None) -> Fields | None:
        return self._events.get((held.rank, held.name, role, held.step if step is None else step))

    def key(self, held: Held, *roles: str) -> tuple[object, ...]:
        """Equal for ranks whose tensors had the same values in their first step."""
        ranks = held.holders or (held.rank,)
        found = (self._events.get((r, held.name, role, held.step)) for r in ranks for role in roles)
        return tuple(event and event["values"] for event in found)

    def initial(self, held: Held) -> Array:
        own = self._events[held.rank, held.name, "initial", held.step]
        if "positions" not in own:
            return self.store.get(own["values"])
        shards = (self._events.get((r, held.name, "initial", held.step)) for r in held.holders)
        return self.assembled(held.shape, [(one, None) for one in shards if one])[0]

    def assembled(
        self, shape: tuple[int, ...], pieces: Iterable[tuple[Fields, Array | None]]
    ) -> tuple[Array, bool]:
        """A whole, and whether pieces cover all of it. Each comes with where its tensor lies in it.

        Of replicas, the first counts. A position of -1 is padding.
        """
        size = math.prod(shape)
        whole: Array | None = None
        counts = np.zeros(size + 1, dtype=np.int32)
        terms = 0
        seen = set()
        for event, outer in pieces:
            terms = event.get("partial", 0)
            if not terms and (key := (event.get("positions"), id(outer))) in seen:
                continue
            seen.add(key if not terms else None)
            values = self.store.get(event["values"]).reshape(-1)
            at = self.store.get(event["positions"]) if "positions" in event else None
            at = at if outer is None else outer if at is None else outer[at]
            where = slice(0, size) if at is None else at
            whole = np.zeros(size + 1, values.dtype) if whole is None else whole
            if terms:
                whole[where] += values
            else:
                whole[where] = np.where(counts[where] > 0, whole[where], values)
            counts[where] += 1
        if whole is None:
            return np.zeros(shape), False
        if terms:
            whole *= terms / np.maximum(counts, 1)
        return whole[:size].reshape(shape), bool(counts[:size].all())
