"""Seeing every op that PyTorch runs, in every thread."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from shardcheck._record.adapter import Listener
from shardcheck._record.branches import watch_branches
from shardcheck._torch.accesses import AccessWatcher
from shardcheck._torch.autograd import tell_of_zeroing
from shardcheck._torch.call_streams import CallStreams
from shardcheck._torch.calls import CallRecorder, is_call, type_name
from shardcheck._torch.casts import Precisions
from shardcheck._torch.plain_ops import PlainOpMode, is_distributed
from shardcheck._torch.threads import follow_threads

# Their kernels call the ops of `c10d`, and wait for the work that those return.
_FUNCTIONAL_NAMESPACES = ("_c10d_functional", "_dtensor")
_FUNCTIONAL_KERNEL = torch._C.DispatchKey.CompositeExplicitAutograd


def watch_ops(
    listener: Listener, precisions: Precisions, patches: ExitStack, *, is_fake: bool
) -> None:
    """Until `patches` closes, record calls and accesses, and tell of casts and of zeroing."""
    accesses = AccessWatcher(listener.writer)
    if listener.records_races:
        accesses.install(patches)
    calls = CallRecorder(listener, CallStreams(accesses, listener.writer.rank), is_fake=is_fake)
    calls.watch_batches(patches)
    calls.groups.watch(patches)
    watch_branches(listener.writer, patches)
    follow_threads(lambda: _OpMode(listener, calls, accesses, precisions), calls.order, patches)
    if listener.records_values:
        _follow_casts_in_callbacks(listener, precisions, patches)
    patches.enter_context(_OpMode(listener, calls, accesses, precisions))


def _follow_casts_in_callbacks(
    listener: Listener, precisions: Precisions, patches: ExitStack
) -> None:
    """A future's callback runs in the backend's thread, where DDP's hooks unpack a bucket."""
    then = torch._C.Future.then

    class CastMode(PlainOpMode):
        def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
            result = func(*args, **kwargs)
            for dtype in precisions.note_op(func, args, kwargs, result):
                listener.on_narrowing_cast(type_name(dtype))
            return result

    def followed_then(future: Any, callback: Any) -> Any:
        def followed(done: Any) -> Any:
            # Entering a mode would also set flags that all threads share.
            _push_mode(CastMode())
            try:
                return callback(done)
            finally:
                _pop_mode()

        return then(future, followed)

    patches.enter_context(mock.patch.object(torch._C.Future, "then", followed_then))


class _OpMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self,
        listener: Listener,
        calls: CallRecorder,
        accesses: AccessWatcher,
        precisions: Precisions,
    ) -> None:
        super().__init__()
        self._listener = listener
        self._calls = calls
        self._precisions = precisions
        self._accesses = accesses
        # PyTorch's own threads, such as autograd's, inherit the mode and act for this thread.
        self._thread = threading.current_thread()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_distributed(types):
            return NotImplemented
        if is_call(func):
            self._precisions.note_call(args)
            return self._calls.communicate(func, args, kwargs, self._thread)
        is_real = not types and not any(getattr(arg, "is_meta", False) for arg in args)
        is_functional = is_real and func.namespace in _FUNCTIONAL_NAMESPACES
        if is_functional and func.has_kernel_for_dispatch_key(_FUNCTIONAL_KERNEL):
            with self:
                return func._op_dk(_FUNCTIONAL_KERNEL, *args, **kwargs)
        tell_of_zeroing(self._listener, func, args)
        result = func(*args, **kwargs)
        if is_real and not is_functional and isinstance(func, torch._ops.OpOverload):
            self._accesses.after_op(func, args, kwargs, result)
        if self._listener.records_values:
            for dtype in self._precisions.note_op(func, args, kwargs, result):
                self._listener.on_narrowing_cast(type_name(dtype))
        return result
