"""The handles of calls under way, which finish in the order that NCCL's streams give them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_MOST_WORKS = 4096  # Far more than a job has under way.

# In the order of their calls. C++ may hold the only other reference to a work, which would not
# keep its Python half alive.
_works: list[Work] = []


class Work(dist.Work):
    """Some of gloo's works, and the copies that then bring their results to the user's tensors.

    `stream` is the name of a collective's group. Transfers have none.
    """

    def __init__(self, results: Sequence[Tensor], stream: str | None) -> None:
        super().__init__()
        self.parts: list[dist.Work] = []
        self.endings: list[Callable[[], object]] = []
        self.stream = stream
        self.is_waited_for = False
        self._results = list(results)
        self._lock = threading.RLock()
        self._waiter: threading.Thread | None = None
        _works[:] = [one for one in _works[-_MOST_WORKS:] if not one.is_waited_for] + [self]

    def wait(self, *_: Any, **__: Any) -> bool:
        if self.stream is not None and self in (works := list(_works)):
            for earlier in works[: works.index(self)]:
                if earlier.stream == self.stream:
                    earlier.finish()
        self.finish()
        self.is_waited_for = True
        return True

    def finish(self) -> None:
        if self.stream is None:
            with self._lock:  # A second wait for a transfer of gloo's would never end.
                while self.parts:
                    self.parts[0].wait()
                    self.parts.pop(0)
        for part in self.parts:
            part.wait()
        self._end()

    def writes_any(self, addresses: set[int]) -> bool:
        return bool(self.parts) and not addresses.isdisjoint(_addresses(self._results))

    def is_completed(self) -> bool:
        if self.stream is None and self.parts:
            # A transfer of gloo's ends only for a thread that waits for it.
            if not self._waiter:
                self._waiter = threading.Thread(target=self.finish, daemon=True)
                self._waiter.start()
            return False
        return all(part.is_completed() for part in self.parts) and self.wait()

    def result(self) -> list[Tensor]:
        return self._results

    def get_future(self) -> Any:
        if self.stream is None:
            self.finish()

        def end(parts: Any) -> list[Tensor]:
            parts.value()
            self._end()
            self.is_waited_for = True
            return self._results

        return torch.futures.collect_all([part.get_future() for part in self.parts]).then(end)

    def _end(self) -> None:
        # The call was the write, and other modes and autograd have seen that.
        with (
            self._lock,
            torch._C._DisableTorchDispatch(),
            torch._C.DisableTorchFunction(),
            torch.inference_mode(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
        ):
            while self.endings:
                self.endings.pop(0)()
            self.parts = []


def _addresses(tensors: Iterable[Tensor]) -> set[int]:
    with torch._C.DisableTorchFunction():
        return {tensor.untyped_storage().data_ptr() for tensor in tensors}


def finish_writers(stream: str, tensors: Iterable[Tensor]) -> None:
    """A collective may read what an earlier one of its group writes, with no wait between them."""
    addresses = _addresses(tensors)
    for work in list(_works):
        if work.stream == stream and work.writes_any(addresses):
            work.finish()


def finish_all(device: object = None) -> None:
    """Synchronizing a device waits for its calls too."""
    for work in list(_works):
        work.finish()
