"""Following which stream uses which storage, so that the program can search for races.

Until the code makes a stream, only the storages of calls and copies under way are followed, and an
op costs next to nothing. With no virtual GPU, all ops count as the host's.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from shardcheck._record.sites import user_site
from shardcheck._record.timeline import DEFAULT, HOST, Event, Footprint, Op, Timeline
from shardcheck._record.writer import RankWriter
from shardcheck._torch import footprints, host_syncs
from shardcheck._torch.array_reads import WatchedArray
from shardcheck._torch.footprints import Use, footprint_of, storage_key, storages_in
from shardcheck._torch.gpu import memory, residence, streams
from shardcheck._torch.gpu.patching import wrap

Storage = torch.UntypedStorage

# Methods that read a tensor and run no op that a mode could see, and what findings call them.
_READERS = {"tolist": "tolist", "__repr__": "print", "__reduce_ex__": "save"}


class _ThreadState(threading.local):
    is_unwatched = False


_thread = _ThreadState()


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For the recorder's own use of tensors, which is no part of the user's program."""
    before, _thread.is_unwatched = _thread.is_unwatched, True
    try:
        yield
    finally:
        _thread.is_unwatched = before


def _is_on_gpu(storage: Storage) -> bool:
    return residence.gpu_of_memory(storage) != residence.HOST


def gpu_among(values: Iterable[object]) -> int | None:
    """The GPU that would run an op on these, or None for the host."""
    gpus = map(residence.gpu_of_memory, storages_in(values))
    return next((gpu for gpu in gpus if gpu != residence.HOST), None)


def stream_of(gpu: int | None) -> str:
    return HOST if gpu is None else streams.current_stream(gpu).name


class AccessWatcher:
    """Tells a `Timeline` of ops, events and frees. It is the `Observer` of the GPU's streams."""

    def __init__(self, writer: RankWriter) -> None:
        self._writer = writer
        self._process: int | None = None
        self._timeline = Timeline(writer.add_to_timeline)
        self._lock = threading.RLock()
        self._followed: dict[int, weakref.ref[Storage]] = {}
        # A storage may die in any thread, and in the middle of any code, so that only notes it.
        self._freed: deque[int] = deque()
        # By stream, the storages that are followed only until its work is awaited, oldest first.
        self._lent: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._made_by_autograd: set[int] = set()

    def install(self, patches: contextlib.ExitStack) -> None:
        self._process = os.getpid()
        streams.observe(self, patches)
        for method, name in _READERS.items():
            wrap(patches, torch.Tensor, method, functools.partial(self._read_into_python, name))
        wrap(patches, torch.Tensor, "numpy", self._share_with_numpy)
        wrap(patches, Storage, "resize_", self._resize)
        wrap(patches, torch.cuda, "synchronize", self._synchronize_real_gpu)
        wrap(patches, DistributedDataParallel, "__init__", self._make_ddp)

    @property
    def is_on(self) -> bool:
        # A DataLoader's worker inherits the open record, and must not write to it.
        return self._writer.records_calls and self._process == os.getpid()

    @property
    def is_idle(self) -> bool:
        """Whether nothing is followed, so that no op can race with an earlier one."""
        return not self._followed and not self._timeline.has_side_streams

    def after_op(
        self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: object
    ) -> None:
        is_copy = host_syncs.may_cross_devices(func)
        if (self.is_idle and not is_copy) or not self._watches_thread():
            return
        with self._lock, torch._C.DisableTorchFunction():
            self._drop_freed()
            values = (*args, *kwargs.values())
            waits, pinned = host_syncs.of_op(func, args, kwargs, result)
            if pinned or self._timeline.has_side_streams or self._follows_any(values):
                uses, new = footprints.uses_of_op(func, args, kwargs, result)
                stream = stream_of(gpu_among((*values, result)))
                op = Op(stream, self._timeline.now(), footprints.name_of(func), {})
                self._run_op(op, uses, new, pinned, is_filled=not footprints.is_unfilled(func))
            if waits is not None:
                self._synchronize_stream(stream_of(waits))

    def run_call(
        self, op: Op, parts: Iterable[tuple[Use, Footprint]], *, lent_to: str | None
    ) -> None:
        """`lent_to` is the stream whose events tell that an asynchronous call is over."""
        with self._lock:
            self._drop_freed()
            op = op._replace(time=self._timeline.now())
            for (storage, _, writes), footprint in parts:
                if self._is_always_followed(storage):
                    self._follow(storage)
                elif lent_to:
                    self._lend(storage, lent_to, op.time)
                if (key := storage_key(storage)) in self._followed:
                    self._timeline.access(key, footprint, op, writes=writes)

    def on_side_stream(self) -> None:
        with self._lock:
            self._timeline.has_side_streams = True
            for key, reference in list(self._followed.items()):
                if (storage := reference()) is not None and _is_on_gpu(storage):
                    self._cancel_loans(key)

    def record_event(self, stream: str) -> Event | None:
        if not self.is_on:
            return None
        with self._lock:
            self._drop_freed()
            return self._timeline.record_event(stream)

    def wait_event(self, stream: str, event: Event | None) -> None:
        if not event or not self.is_on:
            return
        with self._lock:
            self._drop_freed()
            self._timeline.wait_event(stream, event)
            if stream == HOST or (stream == DEFAULT and not self._timeline.has_side_streams):
                self._take_back(event)

    def record_stream(self, tensor: torch.Tensor, stream: str) -> None:
        with self._lock:
            self._drop_freed()
            for own in residence.memories(tensor):
                self._timeline.record_stream(storage_key(own), stream)

    def synchronize(self) -> None:
        with self._lock:
            for stream in self._timeline.take_busy_streams():
                self._synchronize_stream(stream)

    def _watches_thread(self) -> bool:
        return not _thread.is_unwatched and self.is_on

    def _run_op(
        self,
        op: Op,
        uses: list[Use],
        new: Sequence[Use],
        pinned: Sequence[Storage] = (),
        *,
        is_filled: bool = True,
    ) -> None:
        """`pinned` are the storages of the host that the op's stream copies to or from."""
        if not uses and not new:
            return
        op = op._replace(site=user_site())
        for storage in pinned:
            self._lend(storage, op.stream, op.time)
        is_autograds = self._timeline.has_side_streams and streams.is_running_node(op.stream)
        for storage, _, _ in new:
            if self._is_always_followed(storage):
                self._timeline.allocate(
                    self._follow(storage), storage.nbytes(), op, is_filled=is_filled
                )
                if is_autograds:
                    self._made_by_autograd.add(storage_key(storage))
        for storage, tensor, writes in [*uses, *new] if is_filled else uses:
            key = (
                self._follow(storage) if self._is_always_followed(storage) else storage_key(storage)
            )
            if key not in self._followed:
                continue
            is_streams = _is_on_gpu(storage) or any(storage is one for one in pinned)
            own = op if is_streams else op._replace(stream=HOST)
            self._timeline.access(key, footprint_of(tensor), own, writes=writes)
            # Autograd calls `record_stream` on a gradient that it passes to another stream.
            if is_autograds and key in self._made_by_autograd:
                self._timeline.record_stream(key, op.stream)

    def _synchronize_stream(self, stream: str) -> None:
        if not self.is_idle:
            self.wait_event(HOST, self.record_event(stream))

    def _is_always_followed(self, storage: Storage) -> bool:
        return self._timeline.has_side_streams and _is_on_gpu(storage)

    def _follows_any(self, values: Iterable[object]) -> bool:
        return any(storage_key(storage) in self._followed for storage in storages_in(values))

    def _follow(self, storage: Storage) -> int:
        key = storage_key(storage)
        if key not in self._followed:
            self._followed[key] = weakref.ref(storage, lambda _: self._freed.append(key))
        return key

    def _lend(self, storage: Storage, stream: str, time: int) -> None:
        key = self._follow(storage)
        self._lent[stream].pop(key, None)
        self._lent[stream][key] = time

    def _take_back(self, event: Event) -> None:
        lent = self._lent.get(event.stream)
        while lent and lent[key := next(iter(lent))] < event.time:
            del lent[key]
            if not any(key in others for others in self._lent.values()):
                self._drop(key)

    def _cancel_loans(self, key: int) -> None:
        for lent in self._lent.values():
            lent.pop(key, None)

    def _drop_freed(self) -> None:
        while self._freed:
            self._drop(self._freed.popleft())

    def _drop(self, key: int) -> None:
        self._followed.pop(key, None)
        self._made_by_autograd.discard(key)
        self._cancel_loans(key)
        self._timeline.free(key)

    def _share_with_numpy(self, share: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            is_awaited = (
                self._watches_thread() and memory.is_pinned(tensor) and self._follows_any([tensor])
            )
        if not is_awaited:
            return self._read_into_python("numpy", share, tensor, *args, **kwargs)
        array = share(tensor, *args, **kwargs).view(WatchedArray)
        array.on_read = lambda: self._read_into_python("numpy", lambda _: None, tensor)
        return array

    def _read_into_python(
        self, name: str, read: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        if not self.is_idle and self._watches_thread():
            with self._lock, torch._C.DisableTorchFunction():
                self._drop_freed()
                stream = stream_of(gpu_among([tensor]))
                op = Op(stream, self._timeline.now(), name, {})
                self._run_op(op, footprints.uses_of([tensor], writes=False), [])
                self._synchronize_stream(stream)
        return read(tensor, *args, **kwargs)

    def _resize(self, resize: Any, storage: Storage, size: int) -> Any:
        """FSDP frees and allocates its params so, and keeps their storages."""
        if self._is_always_followed(storage) and self._watches_thread():
            with self._lock:
                self._drop_freed()
                self._drop(storage_key(storage))
                if size:
                    stream = stream_of(residence.gpu_of_memory(storage))
                    op = Op(stream, self._timeline.now(), "resize_", user_site())
                    self._timeline.allocate(self._follow(storage), size, op, is_filled=False)
        return resize(storage, size)

    def _make_ddp(self, make: Any, /, *args: Any, **kwargs: Any) -> None:
        """Lightning makes DDP on a side stream with no wait on either side, which no user can mend.

        That happens once, long before the first step, so it is taken as a synchronization.
        """
        self.synchronize()
        make(*args, **kwargs)
        self.synchronize()

    def _synchronize_real_gpu(self, synchronize: Any, *args: Any, **kwargs: Any) -> None:
        synchronize(*args, **kwargs)
        self.synchronize()
