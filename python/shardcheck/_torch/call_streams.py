"""The streams on which NCCL's process group runs calls, and what waiting for one puts in order.

An asynchronous call runs on its communicator's stream, after the work that the current stream has
so far, and `wait` makes the current stream wait for it. A blocking call runs on the current stream.
A communicator's calls run one after another, so waiting for one is waiting for those before it.
"""

from __future__ import annotations

from dataclasses import dataclass

from shardcheck._record.timeline import HOST, Event, Op
from shardcheck._record.writer import Fields, Group
from shardcheck._torch.accesses import AccessWatcher, gpu_among, stream_of
from shardcheck._torch.call_sizes import CallTensors
from shardcheck._torch.footprints import uses_of_call
from shardcheck._torch.gpu.devices import gpu_or_current

_MOST_LANES = 64  # Streams for the transfers of one batch. The judge pays for each.


@dataclass(eq=False)
class Launch:
    """A lone asynchronous call, or a batch: NCCL starts its calls together, with one handle."""

    watcher: AccessWatcher
    waiter: int | None  # The GPU whose current stream a wait holds up, or None for the host.
    batch: object
    after: Event | None
    end: Event | None = None
    calls: int = 0

    def on_wait(self) -> None:
        self._order(stream_of(self.waiter))

    def on_completed(self) -> None:
        self._order(HOST)

    def _order(self, stream: str) -> None:
        self.batch = None  # It may be a frame, which would keep its tensors alive.
        self.watcher.wait_event(stream, self.end)


class CallStreams:
    def __init__(self, watcher: AccessWatcher, rank: int) -> None:
        self._watcher = watcher
        self._rank = rank
        # By communicator.
        self._ends: dict[str, Event | None] = {}
        self._launches: dict[str, Launch] = {}

    def start(
        self, call: CallTensors, group: Group, fields: Fields, *, blocks: bool, batch: object
    ) -> Launch | None:
        """`fields` are those of the call's line in the record."""
        watcher = self._watcher
        if not watcher.is_on or (blocks and watcher.is_idle):
            return None
        is_transfer = "peer" in fields
        # A lone transfer has a communicator of its two ranks.
        name = f"group {group.name}"
        name += f" with rank {fields['peer']}" if is_transfer and not batch else ""
        # A barrier has no tensor of the user's, and the host waits for it.
        is_barrier = call.kind == "barrier"
        gpu = gpu_or_current(None) if is_barrier else gpu_among([call.outputs, call.inputs])
        issuer = stream_of(gpu)
        parts = uses_of_call(call, is_root=fields.get("root") == self._rank)
        site: Fields = {key: fields[key] for key in ("file", "line") if key in fields}
        if blocks:
            watcher.wait_event(issuer, self._ends.get(name))
            watcher.run_call(Op(issuer, 0, call.kind, site), parts, lent_to=None)
            self._ends[name] = watcher.record_event(issuer)
            if is_barrier:
                watcher.wait_event(HOST, self._ends[name])
            return None

        launch = self._launches.get(name)
        if not (launch and batch and batch is launch.batch):
            launch = Launch(watcher, None if is_barrier else gpu, batch, after=self._ends.get(name))
            self._launches[name] = launch
        # The transfers of a batch run side by side.
        place = launch.calls % _MOST_LANES if is_transfer else 0
        lane = f"{name}, transfer {place + 1}" if place else name
        launch.calls += 1
        watcher.wait_event(lane, launch.after)
        watcher.wait_event(lane, watcher.record_event(issuer))
        watcher.run_call(Op(lane, 0, call.kind, site, "call"), parts, lent_to=name)
        if place:
            watcher.wait_event(name, watcher.record_event(lane))
        launch.end = self._ends[name] = watcher.record_event(name)
        return launch
