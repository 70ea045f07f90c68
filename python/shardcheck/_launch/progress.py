"""Following the ranks' records as they grow."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from shardcheck._record.files import events_path

_STEP = re.compile(rb'^\{"event": "step", "step": (\d+)', re.MULTILINE)
_CALL = b'{"event": "call"'
_END = b'{"event": "end"'


class Progress:
    def __init__(self, record: Path) -> None:
        self.steps: dict[int, int] = {}  # How many each rank has finished.
        self.steps_begun = 0  # This and the others are sums over the ranks.
        self.calls = 0
        self.bytes = 0
        self._record = record
        self._begun: dict[int, int] = {}
        self._offsets: dict[int, int] = {}

    def follow(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            self.steps[rank] = self._begun[rank] = self._offsets[rank] = 0

    def has_begun(self, rank: int) -> bool:
        """A record's first line is written when the user's code is about to run."""
        return self._offsets[rank] > 0

    def read(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            try:
                with events_path(self._record, rank).open("rb") as file:
                    file.seek(self._offsets[rank])
                    text = file.read()
            except FileNotFoundError:
                continue
            text = text[: text.rfind(b"\n") + 1]
            self._offsets[rank] += len(text)
            self.bytes += len(text)
            self.calls += text.count(_CALL)
            for number in _STEP.findall(text):
                self.steps[rank], self._begun[rank] = int(number), int(number) + 1
                self.steps_begun += 1
            if _END in text:
                self.steps[rank] = self._begun[rank]
