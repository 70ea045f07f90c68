"""What a rank's streams do to its buffers, as far as the search for races needs it.

Nearly all accesses cannot race, as one stream alone uses their buffer. So each is held back, and
written only once another stream comes to that buffer. The program judges whether they race.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardcheck._record.writer import Fields

HOST = "host"
DEFAULT = "default"

_MOST_HELD = 1024  # Of a buffer's accesses, and of events. More are written, or memory would grow.


class Footprint(NamedTuple):
    """A run of a buffer's bytes, repeated by each (count, stride) of `repeats`."""

    offset: int
    bytes: int
    repeats: tuple[tuple[int, int], ...] = ()


class Op(NamedTuple):
    stream: str
    time: int
    name: str
    site: Fields
    kind: str = "op"  # Or "call" for an asynchronous one, or "allocation".

    def fields(self) -> Fields:
        return {"stream": self.stream, "time": self.time, "op": self.name, **self.site}


class Event(NamedTuple):
    """Stands for the work that `stream` was given before `time`."""

    stream: str
    time: int


@dataclass(eq=False)
class Buffer:
    number: int
    since: int
    pool: str | None  # The stream that allocated it, if that was seen.
    is_written: bool = False
    is_shared: bool = False
    recorded_streams: set[str] = field(default_factory=set)
    # The stream that used it last, and its last access of each sort since it took over. One that
    # is written already is None.
    user: str | None = None
    held: dict[tuple[Footprint, bool], Op | None] = field(default_factory=dict)


class Timeline:
    """Buffers are known by a key, which may be used again once `free` has been told of it."""

    def __init__(self, write: Callable[[Sequence[Fields]], None]) -> None:
        self.buffers: dict[Hashable, Buffer] = {}
        self.has_side_streams = False
        self._write = write
        self._times = itertools.count(1)
        self._held_events: list[Fields] = []
        self._last_work: dict[str, int] = {}
        self._busy_streams: dict[str, None] = {}
        # By pool: the stream's last work before its last free, and the frees that are written
        # and that no reuse has followed yet.
        self._work_before_free: dict[str, int] = {}
        self._open_frees: dict[str, tuple[int, int]] = {}

    def now(self) -> int:
        return next(self._times)

    def take_busy_streams(self) -> list[str]:
        """Those that have made an access since this was last asked."""
        busy, self._busy_streams = self._busy_streams, {}
        return list(busy)

    def record_event(self, stream: str) -> Event:
        event = Event(stream, self.now())
        self._hold({"event": "record_event", "stream": stream, "time": event.time})
        return event

    def wait_event(self, stream: str, event: Event) -> None:
        if event.stream != stream:
            self._hold({"event": "wait_event", "stream": stream, "time": event.time})

    def allocate(self, key: Hashable, size: int, op: Op, *, is_filled: bool) -> None:
        """Its memory may be that of a freed tensor, for which its stream still has work."""
        self.buffers[key] = buffer = Buffer(self.now(), op.time, op.stream)
        if size and not is_filled and (time := self._work_before_free.get(op.stream)):
            buffer.user, buffer.since = op.stream, time
            buffer.held[Footprint(0, size), False] = op._replace(time=time, kind="allocation")

    def access(self, key: Hashable, footprint: Footprint, op: Op, *, writes: bool) -> None:
        if not footprint.bytes:
            return
        buffer = self._buffer(key, op.time)
        self._last_work[op.stream] = op.time
        self._busy_streams[op.stream] = None
        if writes and not buffer.is_written:
            buffer.is_written = True
            self._note_reuse(buffer, op)
        if buffer.user != op.stream or len(buffer.held) > _MOST_HELD:
            buffer.is_shared |= buffer.user is not None
            self._write_held(buffer)
            buffer.user = op.stream
        sort = footprint, writes
        # An access that repeats one of its stream's is in order with all that the first was.
        if buffer.is_shared and sort not in buffer.held:
            self._emit([_access_fields(buffer, footprint, op, writes=writes)])
            buffer.held[sort] = None
        else:
            buffer.held[sort] = op

    def record_stream(self, key: Hashable, stream: str) -> None:
        if (buffer := self.buffers.get(key)) and stream != buffer.pool:
            buffer.recorded_streams.add(stream)

    def free(self, key: Hashable) -> None:
        buffer = self.buffers.pop(key, None)
        if not buffer or not buffer.pool:
            return
        if buffer.is_written and not buffer.recorded_streams:
            self._work_before_free[buffer.pool] = self._last_work.get(buffer.pool, 0)
        if buffer.is_shared or buffer.user not in (None, buffer.pool):
            self._write_held(buffer)
            time = self.now()
            fields = {"event": "free", "buffer": buffer.number, "stream": buffer.pool, "time": time}
            self._emit([fields | {"recorded": sorted(buffer.recorded_streams)}])
            first, _ = self._open_frees.get(buffer.pool, (time, time))
            self._open_frees[buffer.pool] = first, time

    def _buffer(self, key: Hashable, time: int) -> Buffer:
        if key not in self.buffers:
            self.buffers[key] = Buffer(self.now(), time, pool=None)
        return self.buffers[key]

    def _note_reuse(self, buffer: Buffer, op: Op) -> None:
        frees = self._open_frees.get(op.stream)
        if frees and buffer.pool == op.stream and frees[0] < buffer.number:
            self._emit([{"event": "reuse", **op._replace(time=buffer.number).fields()}])
            if frees[1] < buffer.number:
                del self._open_frees[op.stream]

    def _write_held(self, buffer: Buffer) -> None:
        held, buffer.held = buffer.held, {}
        self._emit(
            [
                _access_fields(buffer, footprint, op, writes=writes)
                for (footprint, writes), op in held.items()
                if op
            ]
        )

    def _emit(self, entries: list[Fields]) -> None:
        if entries:
            self._drop_idle_events()
            events, self._held_events = self._held_events, []
            self._write(events + entries)

    def _hold(self, event: Fields) -> None:
        self._held_events.append(event)
        if len(self._held_events) > _MOST_HELD:
            self._drop_idle_events()
        if len(self._held_events) > _MOST_HELD:
            self._write(self._held_events)
            self._held_events = []

    def _drop_idle_events(self) -> None:
        """An event that is older than every access that still matters orders none of them."""
        if not self.has_side_streams:
            oldest = min((one.since for one in self.buffers.values()), default=self.now())
            self._held_events = [one for one in self._held_events if one["time"] > oldest]


def _access_fields(buffer: Buffer, footprint: Footprint, op: Op, *, writes: bool) -> Fields:
    fields = {"event": "access", "buffer": buffer.number, "writes": writes, **op.fields()}
    if op.kind != "op":
        fields["kind"] = op.kind
    return fields | {key: value for key, value in footprint._asdict().items() if value}
