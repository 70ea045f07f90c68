"""Following calls into other threads, as a dispatch mode holds for one thread only."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary

import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

_CALLING_METHODS = re.compile(r"_?(all|reduce|broadcast|gather|scatter|barrier|monitor|send|recv)")


class CallOrder:
    """Tells whether the program fixes the order of its threads' calls, or timing does.

    A thread knows of its own calls, of those that its starter knew of at the start, and of those
    known to a thread that it has joined. A call is in order if its thread knows of all before it.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._calls = 0
        self._known: WeakKeyDictionary[threading.Thread, int] = WeakKeyDictionary()

    def pass_on(self, source: threading.Thread, target: threading.Thread) -> None:
        with self.lock:
            self._known[target] = max(self._known.get(one, 0) for one in (source, target))

    def add_call(self, thread: threading.Thread) -> bool:
        """Count a call, and say whether it is in order."""
        with self.lock:
            is_in_order = self._known.get(thread, 0) == self._calls
            self._calls += 1
            self._known[thread] = self._calls
            return is_in_order


def follow_threads(
    make_mode: Callable[[], TorchDispatchMode], order: CallOrder, patches: contextlib.ExitStack
) -> None:
    """Until `patches` closes, every other thread makes its calls under a mode of its own."""
    thread_class: Any = threading.Thread
    start, join, run = thread_class.start, thread_class.join, thread_class._bootstrap_inner
    older = set(threading.enumerate()) - {threading.current_thread()}

    @contextlib.contextmanager
    def own_mode() -> Iterator[None]:
        # Entering a mode also saves and restores flags of the whole process, which threads that
        # end in any order would leave wrong.
        _push_mode(make_mode())
        try:
            yield
        finally:
            _pop_mode()

    def start_in_order(thread: threading.Thread) -> None:
        order.pass_on(threading.current_thread(), thread)
        start(thread)

    def join_in_order(thread: threading.Thread, timeout: float | None = None) -> None:
        join(thread, timeout)
        if not thread.is_alive():
            order.pass_on(thread, threading.current_thread())

    def run_in_mode(thread: threading.Thread) -> None:
        inner = thread.run

        def run_inner() -> None:
            del thread.run
            with own_mode():
                inner()

        # `run` may be a subclass's, and only inside it does the thread know itself.
        thread.run = run_inner  # type: ignore[method-assign]
        run(thread)

    def seen_in_older_threads(method: Any) -> Any:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            with own_mode() if threading.current_thread() in older else contextlib.nullcontext():
                return method(*args, **kwargs)

        return call

    patches.enter_context(mock.patch.object(thread_class, "start", start_in_order))
    patches.enter_context(mock.patch.object(thread_class, "join", join_in_order))
    patches.enter_context(mock.patch.object(thread_class, "_bootstrap_inner", run_in_mode))
    # A thread that runs already can be given a mode only when it comes to a process group.
    for name in filter(_CALLING_METHODS.match, dir(dist.ProcessGroup) if older else []):
        method = seen_in_older_threads(getattr(dist.ProcessGroup, name))
        patches.enter_context(mock.patch.object(dist.ProcessGroup, name, method))
