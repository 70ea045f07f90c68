"""Each thread's current streams, which autograd changes too.

On a GPU, each node of a backward pass runs on the stream of its forward op, after the nodes that
give it gradients, and the caller's stream waits at the end. The CPU's engine does none of that.
Here a node waits for all nodes before it, which is more order than a GPU has, and never less.
"""

from __future__ import annotations

import bisect
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch

Stream = TypeVar("Stream")

_MOST_CHANGES = 1 << 14  # Far more than fall between a forward pass and its backward pass.
_ACCUMULATES_GRADIENT = 2**64 - 1  # The number of every such node.


@dataclass
class _Backward(Generic[Stream]):
    callers: Mapping[int, Stream]
    chosen: Mapping[int, Stream]
    node: int | None = None  # Its number, or None in the callbacks at the end.


class CurrentStreams(threading.local, Generic[Stream]):
    """By GPU. None stands for its default stream. `order` makes a later stream wait for another."""

    def __init__(self, order: Callable[[int, Stream | None, Stream | None], None]) -> None:
        self._order = order
        self._streams: Mapping[int, Stream] = {}
        # Autograd numbers a thread's nodes as it makes them. From each number on, these were set.
        self._changes: list[tuple[int, Mapping[int, Stream]]] = []
        self._backward: _Backward[Stream] | None = None

    def get(self, gpu: int) -> Stream | None:
        self.follow_autograd()
        return self._streams.get(gpu)

    def set(self, gpu: int, stream: Stream | None) -> None:
        self.follow_autograd()
        others = {other: own for other, own in self._streams.items() if other != gpu}
        self._change(others if stream is None else others | {gpu: stream})

    @property
    def of_node(self) -> Mapping[int, Stream] | None:
        """Those that autograd has chosen, if a backward pass is running."""
        return self._backward.chosen if self._backward else None

    def run_backward(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.follow_autograd()
        outer, backward = self._backward, _Backward(self._streams, self._streams)
        self._backward = backward
        try:
            return run(*args, **kwargs)
        finally:
            self._backward = None
            self._hand_over(backward, backward.callers)
            self._backward = outer

    def follow_autograd(self) -> None:
        """Catch up with the node that is running."""
        backward = self._backward
        if not backward:
            return
        node = torch._C._current_autograd_node()
        number = node._sequence_nr() if node else None
        if number == backward.node:
            return
        backward.node = number
        if number is None:
            self._hand_over(backward, backward.callers)
        elif number != _ACCUMULATES_GRADIENT:  # That one stays with the node before it.
            index = bisect.bisect_right(self._changes, number, key=lambda change: change[0])
            self._hand_over(backward, self._changes[index - 1][1] if index else {})

    def _hand_over(self, backward: _Backward[Stream], streams: Mapping[int, Stream]) -> None:
        for gpu in backward.chosen.keys() | streams.keys():
            if backward.chosen.get(gpu) != streams.get(gpu):
                self._order(gpu, backward.chosen.get(gpu), streams.get(gpu))
        backward.chosen = streams
        self._change(streams)

    def _change(self, streams: Mapping[int, Stream]) -> None:
        if streams == self._streams:
            return
        self._streams = streams
        number = torch._C._autograd._get_sequence_nr()
        if self._changes and self._changes[-1][0] == number:
            self._changes.pop()
        self._changes.append((number, streams))
        if len(self._changes) > 2 * _MOST_CHANGES:
            del self._changes[:_MOST_CHANGES]
