"""Streams and events. Every op runs at once, so all work on a stream is always done."""

from __future__ import annotations

import threading
import time
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch

from shardcheck._torch.gpu import works
from shardcheck._torch.gpu.devices import device_of, gpu_or_current
from shardcheck._torch.gpu.patching import replace, returning


class Stream:
    device_type = "cuda"

    def __init__(self, device: Any = None, priority: int = 0, **_: Any) -> None:
        self.device_index = gpu_or_current(device)
        self.device = device_of(self.device_index)
        self.priority = priority
        self.cuda_stream = self.stream_id = id(self)
        self._contexts: list[StreamContext] = []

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
        return True

    def is_capturing(self) -> bool:
        return False

    def synchronize(self) -> None:
        pass


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.device: torch.device | None = None
        self._seconds = 0.0

    def record(self, stream: Stream | None = None) -> None:
        self.device = (stream or current_stream()).device
        self._seconds = time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end_event: Event) -> float:
        return 1000 * (end_event._seconds - self._seconds)


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}


_current = _Current()
_default_streams: dict[int, Stream] = {}


def default_stream(device: Any = None) -> Stream:
    gpu = gpu_or_current(device)
    if gpu not in _default_streams:
        _default_streams[gpu] = Stream(gpu)
    return _default_streams[gpu]


def current_stream(device: Any = None) -> Stream:
    return _current.streams.get(gpu_or_current(device)) or default_stream(device)


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        _current.streams[stream.device_index] = stream


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream
        self._previous: Stream | None = None

    def __enter__(self) -> None:
        self._previous = self.stream and current_stream(self.stream.device)
        set_stream(self.stream)

    def __exit__(self, *_: object) -> None:
        set_stream(self._previous)


def install(patches: ExitStack) -> None:
    for module in (torch.cuda, torch.accelerator):
        replace(
            patches,
            module,
            current_stream=current_stream,
            set_stream=set_stream,
            synchronize=works.finish_all,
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
    replace(patches, torch.Tensor, record_stream=returning(None))
