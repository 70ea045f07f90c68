"""Which of the ranks' data the reference is given, and when.

Ranks that use the same data at a site are one stream. A step of the reference gets all that the
streams used in that step, microbatch by microbatch, dealt out over its own microbatches. So with
two ranks of two microbatches, a reference that has two gets a0+b0 and a1+b1, and one that has four
gets a0, b0, a1 and b1.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from shardcheck._core.placement import Array
from shardcheck._record.writer import Fields
from shardcheck._script.values import RecordedRun

# For each site, the numbers of the origins that were used, by step.
Usage = dict[str, dict[int, list[int]]]
_BACKWARD = "backward passes"


def usage_of(run: RecordedRun) -> Usage:
    """That of the first stream at each site. Backward passes count as a site too."""
    usage: Usage = defaultdict(lambda: defaultdict(list))
    owners: dict[str, int] = {}
    for site, streams in _tensor_streams(run).items():
        for event in streams[0]:
            usage[site][event["step"]].append(event["number"])
    for event in run.events("use", "loss"):
        site = event.get("site", _BACKWARD).removeprefix("own ")
        if "values" not in event and owners.setdefault(site, event["rank"]) == event["rank"]:
            usage[site][event["step"]].append(event.get("number", 0))
    return {site: dict(steps) for site, steps in usage.items()}


def counts_of(usage: Usage, other: Usage) -> Usage:
    """What must be equal for a plan that is made from one usage to fit the other.

    Only the steps that both have count, and of a loader's batches only how many there are.
    """
    last = min(max(one.get(_BACKWARD, [0])) for one in (usage, other))
    return {
        site: {
            step: [len(numbers)] if site.startswith("loader") else numbers
            for step, numbers in steps.items()
            if step <= last
        }
        for site, steps in usage.items()
        if min(steps) <= last
    }


@dataclass
class _Given:
    parts: list[Fields]  # The `use` events of the tensors to join.
    is_batch: bool  # Whether to join them even if they are all the same.


class DataPlan:
    """`usage` is how the reference uses its data. At first that is taken to be as the ranks do.

    If `is_alone`, the reference is given the first stream's data only.
    """

    def __init__(self, mesh: RecordedRun, usage: Usage, *, is_alone: bool = False) -> None:
        self.doubts: list[str] = []  # Why the reference may not be doing the ranks' work.
        self._store = mesh.store
        self._usage, self._mesh_usage = usage, usage_of(mesh)
        uses, fetches = _tensor_streams(mesh), _streams(mesh, "fetch", "samples")
        trained = [
            fetches[site] for site in fetches if site in self._mesh_usage
        ] or fetches.values()
        self.streams = max(map(len, [*uses.values(), *trained]), default=1)
        if is_alone:
            self.streams = 1
            uses = {site: streams[:1] for site, streams in uses.items()}
            fetches = {site: streams[:1] for site, streams in fetches.items()}
        self._is_alone = is_alone
        self._lengths = {
            event["key"]: event["count"]
            for event in reversed(list(mesh.events("clue")))
            if event["what"] == "loader-length"
        }
        self._batches: dict[tuple[str, int], list[Fields]] = {}
        self._widths = {site: self._plan_loader(site, one) for site, one in fetches.items()}
        self._given: dict[tuple[str, int], _Given] = {}
        rows = {_rows(s[0][0]) for s in uses.values() if len(s) > 1}
        # A script may go from data parallelism to a plan in which all ranks share their data.
        has_split_loader = any(len(streams) > 1 for streams in trained)
        self._split_steps = None if has_split_loader else _steps_that_differ(uses.values())
        for site, streams in uses.items():
            self._plan_tensors(site, streams, rows)
        if self.streams == 1 and not is_alone and not uses and not fetches:
            inputs = _streams(mesh, "input", "digest")
            if any(len(streams) > 1 for streams in inputs.values()):
                self.doubts.append("where the ranks' inputs come from is not seen")
        for site in usage.keys() - uses.keys() - fetches.keys() - {_BACKWARD}:
            if site.startswith(("loader", "rand")):
                self.doubts.append(f"only the reference uses the {_shown(site)}")

    @property
    def has_other_microbatches(self) -> bool:
        return self._ratio(_BACKWARD) != 1

    def streams_in(self, step: int) -> int:
        return self.streams if self._split_steps is None or step in self._split_steps else 1

    def loader_length(self, key: str, own: int) -> int:
        count: int | None = self._lengths.get(key)
        return own if count is None else int(count * self._ratio(_BACKWARD))

    def next_batches(self, site: str, of_pass: int) -> list[Fields] | None:
        """The `fetch` events to join: none at the pass's end, and None past the ranks' last."""
        queue = self._batches.get((site, of_pass))
        if not queue:
            return None
        parts = list(itertools.takewhile(lambda one: one["samples"] is not None, queue))
        parts = parts[: self._widths[site]]
        del queue[: len(parts) or 1]
        return parts

    def tensor(self, site: str, number: int, own: Sequence[int]) -> tuple[Array, list[int]] | None:
        """What takes the place of an origin of shape `own`, and the rows that each rank gives."""
        if not (given := self._given.get((site, number))):
            return None
        first, count = given.parts[0], len(given.parts)
        shapes = [tuple(part["shape"]) for part in given.parts]
        are_same = all(part["values"] == first["values"] for part in given.parts)
        can_join = all(shape and shape[1:] == shapes[0][1:] for shape in shapes)
        # Its size came from a batch that is joined already.
        has_grown = count > 1 and can_join and tuple(own[:1]) == (sum(one[0] for one in shapes),)
        if first["constant"] and (has_grown or (are_same and not given.is_batch)):
            return None
        if are_same and not has_grown and not (given.is_batch and can_join):
            return self._store.get(first["values"]), []
        if not can_join:
            self.doubts.append(f"the ranks' results of the {_shown(site)} cannot be joined")
            return None
        joined = np.concatenate([self._store.get(part["values"]) for part in given.parts])
        return joined, [shape[0] for shape in shapes]

    def _ratio(self, site: str) -> float:
        """How many times as often as a rank the reference does this in a step."""
        ours, theirs = self._usage.get(site, {}), self._mesh_usage.get(site, {})
        step = min(ours.keys() & theirs.keys(), default=None)
        if step is None:
            return 1 if site == _BACKWARD else self._ratio(_BACKWARD)
        return len(ours[step]) / len(theirs[step])

    def _plan_loader(self, site: str, streams: list[list[Fields]]) -> int:
        for number in {event["of_pass"] for stream in streams for event in stream}:
            passes = ([one for one in stream if one["of_pass"] == number] for stream in streams)
            queue: list[Fields] = []
            for fetched in itertools.zip_longest(*passes):
                batches = [one for one in fetched if one and one["samples"] is not None]
                queue += batches or [next(filter(None, fetched))]
            self._batches[site, number] = queue
        width = 1 if self._is_alone else len(streams) / self._ratio(site)
        if width != int(width) and site in self._mesh_usage:
            self.doubts.append(f"a step's batches from the {_shown(site)} cannot be dealt evenly")
        return max(int(width), 1)

    def _plan_tensors(self, site: str, streams: list[list[Fields]], batch_rows: set[int]) -> None:
        first = streams[0][0]
        if site not in self._usage:
            if len(streams) > 1 and not first["constant"]:
                self.doubts.append(f"only the ranks use the {_shown(site)}")
            return
        # Targets that are the same on all ranks, as a GAN's ones are, must grow with the batch.
        is_fresh = first["constant"] or len(streams[0]) > 1
        is_batch = _rows(first) in batch_rows and is_fresh and not first["in_module"]
        if len(streams) == 1:
            streams = streams * self.streams
        for step, numbers in self._usage[site].items():
            by_stream = [_in_step(one, step) for one in streams]
            by_stream = by_stream if self.streams_in(step) > 1 else [max(by_stream, key=len)]
            parts = [one for row in itertools.zip_longest(*by_stream) for one in row if one]
            width, rest = divmod(len(parts), len(numbers))
            if self._is_alone:
                width, numbers = 1, numbers[: len(parts)]
            elif rest or not width:
                if parts and not first["constant"]:
                    self.doubts.append(f"the results of the {_shown(site)} cannot be dealt evenly")
                continue
            for index, number in enumerate(sorted(numbers)):
                chosen = parts[index * width : (index + 1) * width]
                self._given[site, number] = _Given(chosen, is_batch)


def _in_step(stream: list[Fields], step: int) -> list[Fields]:
    return [one for one in stream if one["step"] == step]


def _steps_that_differ(sites: Iterable[list[list[Fields]]]) -> set[int]:
    steps = set()
    for streams in sites:
        for step in {one["step"] for stream in streams for one in stream}:
            values = {tuple(_values(_in_step(stream, step))) for stream in streams}
            if len(values - {()}) > 1:
                steps.add(step)
    return steps


def _rows(use: Fields) -> int:
    return int(use["shape"][0]) if use["shape"] else -1


def _shown(site: str) -> str:
    return site.partition(" < ")[0].rpartition("+")[0] or site.partition(" < ")[0]


def _streams(run: RecordedRun, kind: str, key: str) -> dict[str, list[list[Fields]]]:
    """For each site, the events of the lowest rank of each stream."""
    by_rank: dict[str, dict[int, list[Fields]]] = defaultdict(lambda: defaultdict(list))
    for event in run.events(kind):
        by_rank[event.get("site", "")][event["rank"]].append(event)
    streams: dict[str, list[list[Fields]]] = defaultdict(list)
    for site, ranks in by_rank.items():
        for events in ranks.values():
            # One rank may have fetched further ahead than another.
            if not any(
                all(a.get(key) == b.get(key) != "" for a, b in zip(events, known, strict=False))
                for known in streams[site]
            ):
                streams[site].append(events)
    return streams


def _tensor_streams(run: RecordedRun) -> dict[str, list[list[Fields]]]:
    """The same for tensors. A pipeline's ends may use other calls of one site and stream."""
    by_rank: dict[tuple[str, int], dict[int, list[Fields]]] = defaultdict(dict)
    for event in run.events("use"):
        if "values" in event:
            by_rank[event["site"], event["rank"]].setdefault(event["call"], []).append(event)
    merged: dict[str, list[dict[int, list[Fields]]]] = defaultdict(list)
    for (site, _), calls in by_rank.items():
        for known in merged[site]:
            shared = known.keys() & calls.keys()
            if all(_values(known[call]) == _values(calls[call]) for call in shared):
                known.update(calls)
                break
        else:
            merged[site].append(calls)
    return {
        site: [[one for _, uses in sorted(calls.items()) for one in uses] for calls in streams]
        for site, streams in merged.items()
    }


def _values(uses: list[Fields]) -> list[str]:
    return [one["values"] for one in uses]
