"""The files in which a run of a script leaves its values: a log for each rank, and a store."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from shardcheck._core.placement import Array
from shardcheck._launch.confinement.view import system
from shardcheck._record.files import read_events
from shardcheck._record.writer import Fields

FORMAT = "shardcheck values"
STORE = "tensors"


def log_path(folder: Path, rank: int) -> Path:
    return folder / f"values-{rank}.jsonl"


def digest(values: Array) -> str:
    hashed = hashlib.sha256(f"{values.dtype}{values.shape}".encode())
    hashed.update(np.ascontiguousarray(values).reshape(-1).data)
    return hashed.hexdigest()[:32]


class Store:
    """Names each tensor by its contents, so replicas and frozen params are on disk only once."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder.parent / STORE

    def put(self, values: Array) -> str:
        return self._write(f"{digest(values)}.npy", lambda file: np.save(file, values))

    def put_bytes(self, data: bytes) -> str:
        key = f"{hashlib.sha256(data).hexdigest()[:32]}.pickle"
        return self._write(key, lambda file: file.write(data))

    def get(self, key: str) -> Array:
        values: Array = np.load(self._folder / key)
        return values

    def get_bytes(self, key: str) -> bytes:
        return (self._folder / key).read_bytes()

    def _write(self, key: str, write: Callable[[BinaryIO], object]) -> str:
        # The script's view of files has no part in the store, and is slow to find that out.
        path = f"{self._folder}/{key}"
        if not system.access(path, os.F_OK):
            # Another rank may be writing the same tensor.
            unfinished = f"{self._folder}/{uuid.uuid4().hex}.partial"
            with open(system.open(unfinished, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                write(file)
            system.replace(unfinished, path)
        return key


class ValueLog:
    """One rank's events. Each has the number of the step in which it happened."""

    def __init__(self, folder: Path, rank: int, world: int) -> None:
        self.rank = rank
        self.world = world
        self.store = Store(folder)
        self.step = 0
        self._process = os.getpid()
        # With no buffer, a loader's forked worker has no lines of ours to write a second time.
        self._file = log_path(folder, rank).open("wb", buffering=0)
        self._clues: set[str] = set()
        self._write({"format": FORMAT, "version": 1, "rank": rank, "world": world})

    def add(self, event: str, **fields: object) -> None:
        self._write({"event": event, "step": self.step, **fields})

    def clue(self, what: str, **fields: object) -> None:
        """Something that the code did, which may explain a finding. A step lists it once."""
        if (key := repr((what, fields))) not in self._clues:
            self._clues.add(key)
            self.add("clue", what=what, **fields)

    def next_step(self) -> None:
        self.step += 1
        self._clues.clear()

    def close(self) -> None:
        self._file.close()

    def _write(self, fields: Fields) -> None:
        if os.getpid() == self._process and not self._file.closed:
            self._file.write(json.dumps(fields).encode() + b"\n")


class RecordedRun:
    """A run that has ended. Its events are read anew each time, as there are many."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.store = Store(folder)
        self.world: int = next(read_events(log_path(folder, 0)))["world"]

    def events(self, *kinds: str) -> Iterator[Fields]:
        """Rank by rank, each with its `rank`."""
        for rank in range(self.world):
            for event in read_events(log_path(self.folder, rank)):
                if event.get("event") in kinds:
                    yield {"rank": rank} | event
