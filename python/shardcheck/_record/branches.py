"""Which arms of the user's branches a rank has taken, to show where two ranks' code parted.

Python reports each line once, and then runs it at full speed. Before 3.12 it cannot, and the record
has no branches.
"""

from __future__ import annotations

import ast
import functools
import linecache
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from types import CodeType
from typing import Any

from shardcheck._record.sites import is_users_file
from shardcheck._record.writer import Fields, RankWriter

_SPARE_TOOL_IDS = (3, 4)  # Python keeps the others for debuggers, coverage and profilers.
_EFFECTS = {
    "leaves": (ast.Break, ast.Continue),
    "changes": (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return),
}


def watch_branches(writer: RankWriter, patches: ExitStack) -> None:
    """Until `patches` closes, tell `writer` of each test and arm that is new to this rank."""
    monitoring: Any = getattr(sys, "monitoring", None)
    spare = [tool for tool in _SPARE_TOOL_IDS if monitoring and not monitoring.get_tool(tool)]
    if not spare:
        return
    events_in = functools.cache(_events_by_line)
    told: set[int] = set()

    def on_line(code: CodeType, line: int) -> object:
        if is_users_file(code.co_filename):
            for event in events_in(code.co_filename).get(line, ()):
                if id(event) not in told:
                    told.add(id(event))
                    writer.branch(event)
        return monitoring.DISABLE

    tool = spare[0]
    monitoring.use_tool_id(tool, "shardcheck")
    patches.callback(monitoring.free_tool_id, tool)
    monitoring.register_callback(tool, monitoring.events.LINE, on_line)
    patches.callback(monitoring.register_callback, tool, monitoring.events.LINE, None)
    monitoring.restart_events()
    monitoring.set_events(tool, monitoring.events.LINE)
    patches.callback(monitoring.set_events, tool, monitoring.events.NO_EVENTS)


def nodes_of(file: str) -> list[ast.AST]:
    """Those of a source file's syntax tree, and none if it cannot be read as Python."""
    linecache.checkcache(file)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them when it compiled the file.
            return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except (SyntaxError, ValueError):
        return []


def _events_by_line(file: str) -> dict[int, list[Fields]]:
    """For each line, the `branch` events that hold once it has run."""
    events: dict[int, list[Fields]] = defaultdict(list)
    for node in nodes_of(file):
        if not isinstance(node, ast.stmt):
            continue
        # Lines cannot tell whether an arm on the line of its test has run.
        arms = [arm for arm in _arms_of(node) if arm and arm[0].lineno > node.lineno]
        if not arms:
            continue
        test: Fields = {"file": file, "line": node.lineno}
        for line in range(node.lineno, arms[0][0].lineno):
            events[line].append(test)
        for arm in arms:
            first, last = arm[0].lineno, arm[-1].end_lineno or arm[-1].lineno
            taken = test | {"arm": [first, last]} | _effect_of(arm)
            for line in range(first, last + 1):
                events[line].append(taken)
    return events


def _arms_of(node: ast.stmt) -> Iterator[Sequence[ast.stmt]]:
    if isinstance(node, ast.If | ast.For | ast.While):
        yield from (node.body, node.orelse)
    elif isinstance(node, ast.Try):
        yield from (handler.body for handler in node.handlers)
    elif isinstance(node, ast.Match):
        yield from (case.body for case in node.cases)


def _effect_of(arm: Sequence[ast.stmt]) -> Fields:
    """An arm that only prints or saves has none."""
    for key, kinds in _EFFECTS.items():
        for statement in arm:
            if isinstance(statement, kinds):
                return {key: statement.lineno}
    return {}
