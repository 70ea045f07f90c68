"""One rank's files of a record, as docs/records.md describes them."""

from __future__ import annotations

import json
import os
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import save_file

from shardcheck._core.mesh import Mesh
from shardcheck._core.placement import Array
from shardcheck._record.files import FORMAT, events_path, foreign_file_error, tensors_path

Fields = dict[str, Any]  # An event, or some of its keys.


@dataclass(frozen=True)
class Group:
    """A communicator. Its members agree on `name`; `axis` is what its framework calls it."""

    name: str
    ranks: Sequence[int]
    axis: str | None = None
    connects: str | None = None  # When NCCL makes its communicator, if it is NCCL's.


class RankWriter:
    """Writes each event as it happens, so that a rank that hangs or is killed leaves its calls.

    It replaces the rank's old files. The caller first makes sure, with `require_replaceable`, that
    they are a record's.
    """

    def __init__(
        self,
        folder: Path,
        rank: int,
        mesh: Mesh,
        *,
        is_partial: bool = False,
        begins_late: bool = False,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.rank = rank
        self.mesh = mesh
        self.begins_late = begins_late
        self.records_calls = True
        self.why_abandoned: str | None = None
        self._tensors_path = tensors_path(folder, rank)
        self._tensors_path.unlink(missing_ok=True)
        events_path(folder, rank).unlink(missing_ok=True)
        self._file = events_path(folder, rank).open("x", encoding="utf-8")
        self._tensors: dict[str, Array] = {}
        self._groups: set[Group] = set()
        self.call_count = 0
        self._open_batch: object = None
        self._branches: deque[Fields] = deque()
        header = {"format": FORMAT, "version": 1, "rank": rank, "partial": is_partial}
        header |= {"begins_late": True} if begins_late else {}
        self._write(header | {"world": mesh.rank_count, "mesh": list(mesh.sizes.items())})

    def _write(self, *events: Fields, batch: object = None) -> None:
        before = [self._branches.popleft() for _ in range(len(self._branches))]
        if batch is not self._open_batch:
            before += [{"event": "end_batch"}] if self._open_batch is not None else []
            before += [{"event": "begin_batch"}] if batch is not None else []
            self._open_batch = batch
        if not self._file.closed:
            self._file.write("".join(json.dumps(event) + "\n" for event in (*before, *events)))
            self._file.flush()

    def step(self, number: int) -> None:
        self._write({"event": "step", "step": number})

    def call(self, group: Group, fields: Fields, *, blocks: bool, batch: object = None) -> int:
        """Return the call's number for `wait`. Calls in a row with one `batch` start together."""
        self.call_count += 1
        if not self.records_calls:
            return 0
        events: list[Fields] = []
        if group not in self._groups:
            self._groups.add(group)
            axis = group.axis or "+".join(self.mesh.axes_of(group.ranks) or [])
            events.append(
                {"event": "group", "name": group.name, "ranks": group.ranks, "axis": axis}
                | ({"connects": group.connects} if group.connects else {})
            )
        number = None if blocks else self.call_count
        events.append({"event": "call", "group": group.name, "id": number, **fields})
        self._write(*events, batch=batch)
        return self.call_count

    def new_group(self, ranks: Sequence[int], fields: Fields) -> None:
        if self.records_calls:
            self._write({"event": "new_group", "ranks": ranks, **fields})

    def branch(self, fields: Fields) -> None:
        """It goes out with the next event, since any thread or a forked loader may tell of it."""
        if self.records_calls:
            self._branches.append({"event": "branch", **fields})

    def end_batch(self) -> None:
        self._write()

    def wait(self, number: int, *, is_implied: bool = False) -> None:
        if self.records_calls and number:
            self._write({"event": "wait", "id": number} | ({"implied": True} if is_implied else {}))

    def add_to_timeline(self, events: Sequence[Fields]) -> None:
        """These may stand anywhere among the calls, so they end no batch."""
        if self.records_calls:
            self._file.write("".join(json.dumps(event) + "\n" for event in events))
            self._file.flush()

    def tensor(self, values: Array, fields: Fields) -> None:
        key = str(len(self._tensors))
        self._tensors[key] = values
        self._write({"event": "tensor", "key": key, **fields})

    def abandon(self, why: str) -> None:
        """End the record, as the code has done what it cannot express. The code may run on."""
        self.why_abandoned = why
        self._write({"event": "stop", "how": "unsupported", "message": why})
        self.close(is_complete=False)

    def close(self, *, is_complete: bool, unrecorded: Sequence[str] = ()) -> None:
        """Without its last line, the record is cut short, and can never pass."""
        if self._file.closed:
            return
        self.records_calls = False
        with self._file:
            if is_complete and self._tensors:
                self._save_tensors()
            end = {"event": "end", "unrecorded": unrecorded} if unrecorded else {"event": "end"}
            self._write(*([end] if is_complete else []))
        self._tensors.clear()

    def _save_tensors(self) -> None:
        # The old file was removed at the start, so one that is here now is the training loop's.
        if os.path.lexists(self._tensors_path):
            # Events that name tensors would make the next record take that file for ours.
            self._file.truncate(0)
            raise foreign_file_error(self._tensors_path)
        # A rank that is killed while it writes must not leave half a file under the real name.
        unfinished = self._tensors_path.with_suffix(f".{uuid.uuid4().hex}.partial")
        try:
            save_file(self._tensors, unfinished, metadata={"format": FORMAT})
            unfinished.replace(self._tensors_path)
        finally:
            unfinished.unlink(missing_ok=True)
