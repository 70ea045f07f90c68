"""Which ranks of a large job to capture. docs/pytorch.md gives the rule, and what it can miss."""

from __future__ import annotations

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from shardcheck._record.branches import nodes_of
from shardcheck._record.files import events_path, read_events
from shardcheck._record.sites import Site
from shardcheck._record.writer import Fields

MOST_RANKS_ALL_RUN = 64

_SPREAD = 24
_MOST_IN_SMALL_GROUP = 8
_OF_A_PLACE = ("id", "peer", "root")  # Ranks that do the same differ in these keys of a call.
_NAME_OF_RANK = re.compile("rank|process_index|coordinate", re.IGNORECASE)


class RankSample:
    """It starts with `first`, and grows by what the records of those ranks show."""

    def __init__(self, record: Path, world: int, arguments: Sequence[str]) -> None:
        self.ranks: set[int] = set()
        self.one_sided_test: Site | None = None  # The reason for which all ranks are run.
        self._record = record
        self._world = world
        self._unread: list[int] = []
        self._behaviours: set[int] = set()
        self._files: set[str] = set()
        self._nodes_of = functools.cache(nodes_of)
        self._arms: dict[Site, set[frozenset[int]]] = defaultdict(set)  # That some rank has taken.
        # Each is a little further into its stretch, so that they differ on the inner axes too.
        stretch = world // _SPREAD
        spread = [part * world // _SPREAD + part % stretch for part in range(_SPREAD)]
        given = map(int, re.findall(r"\d{1,9}", " ".join(arguments)))
        self.first = self._add([0, 1, world - 2, world - 1, *spread, *given])

    def more(self) -> list[int]:
        """The ranks to run next, once all earlier ones have ended. At last there are none."""
        if len(self.ranks) == self._world:
            return []
        partners = [one for rank in self._unread for one in self._read(rank)]
        self._unread = []
        named = [number for file in self._files for number in _numbers_in(self._nodes_of(file))]
        if added := self._add([*partners, *named]):
            return added
        for (file, line), arms in sorted(self._arms.items()):
            if len(arms) == 1 and _may_single_out_a_rank(self._nodes_of(file), line):
                self.one_sided_test = file, line
                return self._add(range(self._world))
        return []

    def _add(self, ranks: Iterable[int]) -> list[int]:
        new = sorted({rank for rank in ranks if 0 <= rank < self._world} - self.ranks)
        self.ranks.update(new)
        self._unread += new
        return new

    def _read(self, rank: int) -> list[int]:
        """If the rank is the first to behave as it does, ranks that it can be held against."""
        partners: list[int] = []
        sizes: dict[str, int] = {}
        behaviour: list[Fields] = []
        arms: dict[Site, set[int]] = defaultdict(set)
        for event in read_events(events_path(self._record, rank)):
            kind = event.get("event")
            if kind == "group":
                members = event["ranks"]
                sizes[event["name"]] = len(members)
                is_small = len(members) <= _MOST_IN_SMALL_GROUP
                partners += members if is_small else [*members[:2], members[-1]]
            elif kind == "call":
                partners += [event["peer"]] if "peer" in event else []
                alike = {"group": sizes[event["group"]]} | dict.fromkeys(_OF_A_PLACE)
                behaviour.append(event | alike)
                self._files.update(file for file, _ in event.get("callers") or [])
            elif kind == "branch":
                behaviour.append(event)
                arms[event["file"], event["line"]].update(event.get("arm", [])[:1])
            if kind in ("call", "branch") and "file" in event:
                self._files.add(event["file"])
        for site, taken in arms.items():
            self._arms[site].add(frozenset(taken))
        known = len(self._behaviours)
        self._behaviours.add(hash(repr(behaviour)))
        return partners if len(self._behaviours) > known else []


def _numbers_in(nodes: Iterable[ast.AST]) -> Iterator[int]:
    for node in nodes:
        if isinstance(node, ast.Constant) and type(node.value) is int:
            yield node.value


def _may_single_out_a_rank(nodes: Iterable[ast.AST], line: int) -> bool:
    """A comparison with 0, 1 or -1 does not count: the sample has the ranks that it picks."""
    tests = [
        node.test for node in nodes if isinstance(node, ast.If | ast.While) and node.lineno == line
    ]
    for node in (inner for test in tests for inner in ast.walk(test)):
        if isinstance(node, ast.Compare) and _NAME_OF_RANK.search(ast.unparse(node)):
            is_plain = isinstance(node.left, ast.Name | ast.Attribute | ast.Call)
            against = {ast.unparse(one) for one in node.comparators}
            if not (is_plain and against <= {"0", "1", "-1", "None"}):
                return True
    return False
