"""Streams and events. Every op runs at once, so they only tell an observer what they order."""

from __future__ import annotations

import collections
import itertools
import time
from contextlib import ExitStack
from typing import Any, Protocol
from unittest import mock

import torch

from shardcheck._record import timeline
from shardcheck._torch.gpu import works
from shardcheck._torch.gpu.current_streams import CurrentStreams
from shardcheck._torch.gpu.devices import device_of, gpu_or_current
from shardcheck._torch.gpu.patching import replace, wrap

_POOL_SIZE = 32  # PyTorch hands out this many streams of a priority in turn.


class Observer(Protocol):
    """Knows streams by their names."""

    def on_side_stream(self) -> None:
        """From now on, there is a stream besides the default one."""

    def record_event(self, stream: str) -> timeline.Event | None: ...

    def wait_event(self, stream: str, event: timeline.Event | None) -> None: ...

    def record_stream(self, tensor: torch.Tensor, stream: str) -> None: ...

    def synchronize(self) -> None:
        """The host has waited for all streams."""


_observers: list[Observer] = []  # There is at most one.
_turns: dict[tuple[int, int], itertools.count[int]] = collections.defaultdict(itertools.count)
_stream_ids: dict[tuple[int, int, int], int] = {}  # By GPU, priority and place in the pool.


def observe(observer: Observer, patches: ExitStack) -> None:
    _observers.append(observer)
    patches.callback(_observers.remove, observer)
    if _stream_ids:
        observer.on_side_stream()


def _next_stream_id(gpu: int, priority: int) -> int:
    if not _stream_ids:
        for observer in _observers:
            observer.on_side_stream()
    place = next(_turns[gpu, priority]) % _POOL_SIZE
    return _stream_ids.setdefault((gpu, priority, place), len(_stream_ids) + 1)


class Stream:
    device_type = 1  # c10 numbers its kinds of device, and this is CUDA.

    def __init__(self, device: Any = None, priority: int = 0, **known: Any) -> None:
        self.device_index = gpu_or_current(known.get("device_index", device))
        self.device = device_of(self.device_index)
        self.priority = priority
        number = known.get("stream_id")
        number = _next_stream_id(self.device_index, priority) if number is None else number
        self.cuda_stream = self.stream_id = number
        # All GPUs' default streams have one name, as a copy between two GPUs orders them.
        self.name = f"side stream {number}" if number else timeline.DEFAULT
        self._contexts: list[StreamContext] = []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.name) == (other.device, other.name)

    def __hash__(self) -> int:
        return hash((self.device, self.name))

    def __enter__(self) -> Stream:
        self._contexts.append(StreamContext(self))
        self._contexts[-1].__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._contexts.pop().__exit__()

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return self.record_event().query()

    def is_capturing(self) -> bool:
        return False

    def synchronize(self) -> None:
        self.record_event().synchronize()


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.device: torch.device | None = None
        self._seconds = 0.0
        self._recorded: timeline.Event | None = None

    def record(self, stream: Stream | None = None) -> None:
        _current.follow_autograd()
        stream = stream or current_stream()
        self.device = stream.device
        self._seconds = time.perf_counter()
        for observer in _observers:
            self._recorded = observer.record_event(stream.name)

    def wait(self, stream: Stream | None = None) -> None:
        self._hold_up((stream or current_stream()).name)

    def query(self) -> bool:
        """The host that is told so knows as much as if it had waited."""
        self.synchronize()
        return True

    def synchronize(self) -> None:
        self._hold_up(timeline.HOST)

    def elapsed_time(self, end_event: Event) -> float:
        return 1000 * (end_event._seconds - self._seconds)

    def _hold_up(self, stream: str) -> None:
        for observer in _observers:
            observer.wait_event(stream, self._recorded)


_default_streams: dict[int, Stream] = {}


def default_stream(device: Any = None) -> Stream:
    gpu = gpu_or_current(device)
    if gpu not in _default_streams:
        _default_streams[gpu] = Stream(gpu, stream_id=0)
    return _default_streams[gpu]


def _order_streams(gpu: int, earlier: Stream | None, later: Stream | None) -> None:
    (later or default_stream(gpu)).wait_stream(earlier or default_stream(gpu))


_current: CurrentStreams[Stream] = CurrentStreams(_order_streams)


def current_stream(device: Any = None) -> Stream:
    return _current.get(gpu_or_current(device)) or default_stream(device)


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        _current.set(stream.device_index, stream if stream.stream_id else None)


def is_running_node(name: str) -> bool:
    """Whether autograd has chosen this stream for the node of a backward pass that is running."""
    chosen = _current.of_node
    return chosen is not None and name in (
        [one.name for one in chosen.values()] or [timeline.DEFAULT]
    )


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream
        self._previous: Stream | None = None

    def __enter__(self) -> None:
        self._previous = self.stream and current_stream(self.stream.device)
        set_stream(self.stream)

    def __exit__(self, *_: object) -> None:
        set_stream(self._previous)


def _synchronize(device: object = None) -> None:
    works.finish_all()
    for observer in _observers:
        observer.synchronize()


def _record_stream(tensor: torch.Tensor, stream: Stream) -> None:
    for observer in _observers:
        observer.record_stream(tensor, stream.name)


def install(patches: ExitStack) -> None:
    for module in (torch.cuda, torch.accelerator):
        replace(
            patches,
            module,
            current_stream=current_stream,
            set_stream=set_stream,
            synchronize=_synchronize,
        )
    replace(
        patches,
        torch.cuda,
        Stream=Stream,
        Event=Event,
        StreamContext=StreamContext,
        stream=StreamContext,
        default_stream=default_stream,
    )
    patches.enter_context(mock.patch.multiple(torch, Stream=Stream, Event=Event))
    replace(patches, torch.Tensor, record_stream=_record_stream)
    wrap(patches, torch.autograd, "_engine_run_backward", _current.run_backward)
