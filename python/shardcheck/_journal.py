"""One rank's files of a record, as docs/records.md describes them."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from shardcheck._mesh import Mesh

Array = np.ndarray[Any, Any]
Line = dict[str, Any]


@dataclass(frozen=True)
class Group:
    """A communicator. Its members agree on `name`; `axis` is what its framework calls it."""

    name: str
    ranks: Sequence[int]
    axis: str | None = None


class Journal:
    """A lone call reaches the file before it blocks, so a rank that hangs leaves its calls."""

    def __init__(self, folder: Path, rank: int, mesh: Mesh, *, partial: bool = False) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.rank = rank
        self.mesh = mesh
        self.takes_calls = True
        self._tensor_path = folder / f"rank-{rank}.safetensors"
        self._tensor_path.unlink(missing_ok=True)
        self._file = (folder / f"rank-{rank}.jsonl").open("w", encoding="utf-8")
        self._tensors: dict[str, Array] = {}
        self._groups: set[Group] = set()
        self._calls = 0
        self._batch: list[Line] = []
        self._batch_key: object = None
        header = {"format": "shardcheck record", "version": 1, "rank": rank, "partial": partial}
        self._write(header | {"world": mesh.rank_count, "mesh": list(mesh.sizes.items())})

    def _write(self, *lines: Line) -> None:
        # Half a batch would read as calls that start one by one, so it is written at once.
        if self._batch:
            lines = ({"event": "begin_batch"}, *self._batch, {"event": "end_batch"}, *lines)
            self._batch = []
        self._batch_key = None
        self._file.write("".join(json.dumps(line) + "\n" for line in lines))
        self._file.flush()

    def step(self, number: int) -> None:
        self._write({"event": "step", "step": number})

    def call(self, group: Group, fields: Line, *, blocks: bool, batch: object = None) -> int:
        """Return the call's number for `wait`. Calls in a row with one `batch` start together."""
        self._calls += 1
        if not self.takes_calls:
            return 0
        lines: list[Line] = []
        if group not in self._groups:
            self._groups.add(group)
            axis = group.axis or "+".join(self.mesh.axes_of(group.ranks) or [])
            lines.append({"event": "group", "name": group.name, "ranks": group.ranks, "axis": axis})
        number = None if blocks else self._calls
        lines.append({"event": "call", "group": group.name, "id": number, **fields})
        if batch is None:
            self._write(*lines)
        else:
            if batch is not self._batch_key:
                self._write()
            self._batch += lines
            self._batch_key = batch
        return self._calls

    def wait(self, number: int) -> None:
        if self.takes_calls and number:
            self._write({"event": "wait", "id": number})

    def tensor(self, values: Array, fields: Line) -> None:
        key = str(len(self._tensors))
        self._tensors[key] = values
        self._write({"event": "tensor", "key": key, **fields})

    def close(self, *, is_whole: bool) -> None:
        """Without its last line, the record is cut short, and can never pass."""
        if self._file.closed:
            return
        self.takes_calls = False
        if is_whole and self._tensors:
            unfinished = self._tensor_path.with_suffix(f".{os.getpid()}.partial")
            save_file(self._tensors, unfinished)
            unfinished.replace(self._tensor_path)
        self._write(*([{"event": "end"}] if is_whole else []))
        self._file.close()
        self._tensors.clear()
