"""Process groups. Whatever backend is asked for, they are gloo's on loopback, or fake ones."""

from __future__ import annotations

import datetime
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed import distributed_c10d as c10d
from torch.nn.parallel import DistributedDataParallel

from shardcheck._torch.gpu.patching import replace, returning, wrap
from shardcheck._torch.gpu.refusals import refuse

# Groups last as long as the process. Freeing one closes connections from which slower ranks may
# still be reading, and holds the GIL while it joins threads that need it to free their tensors.
_kept: list[dist.ProcessGroup] = []


@dataclass(kw_only=True)
class Groups:
    """Makes one rank's groups when its code asks for them."""

    rank: int
    world: int
    carrier: str  # "gloo" or "fake".
    open_store: Callable[[], Store]  # It gives the same one each time.
    timeout: datetime.timedelta  # It replaces the script's, which was chosen for quicker ranks.
    _starts: int = 0

    def install(self, patches: ExitStack) -> None:
        wrap(patches, dist, "init_process_group", self._start)
        wrap(patches, dist, "destroy_process_group", _destroy)
        wrap(patches, c10d, "_new_process_group_helper", self._make)
        wrap(patches, dist.ProcessGroup, "barrier", _barrier)
        wrap(patches, DistributedDataParallel, "_check_comm_hook", _check_hook)
        replace(patches, dist.ProcessGroup, shutdown=returning(None))
        replace(patches, dist, is_nccl_available=returning(True), split_group=_split)
        replace(patches, dist, TCPStore=self._store_for_port)
        replace(patches, c10d, _get_default_timeout=returning(self.timeout))
        if not hasattr(dist, "ProcessGroupNCCL"):
            for module in (dist, c10d):
                replace(patches, module, ProcessGroupNCCL=_ProcessGroupNCCL)

    def _start(self, start: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(start).bind(*args, **kwargs).arguments
        asked = given.get("rank", -1), given.get("world_size", -1)
        if asked[0] not in (-1, self.rank) or asked[1] not in (-1, self.world):
            refuse(
                f"a group in which rank {self.rank} of {self.world} is rank {asked[0]} of "
                f"{asked[1]}",
                "Take both from RANK and WORLD_SIZE, as torchrun sets them",
            )
        backend = given.get("backend") or ("nccl" if given.get("device_id") is not None else None)
        store = PrefixStore(f"start {self._starts}", self.open_store())
        self._starts += 1
        hook = sys.excepthook
        start(backend, rank=self.rank, world_size=self.world, store=store, timeout=self.timeout)
        sys.excepthook = hook

    def _make(
        self, make: Any, size: int, rank: int, ranks: Any, asked: str, *args: Any, **kwargs: Any
    ) -> Any:
        kwargs.update(backend_options=None, device_id=None, timeout=self.timeout)
        group, store = make(size, rank, ranks, dist.Backend(self.carrier), *args, **kwargs)
        if isinstance(group, dist.ProcessGroup):
            _kept.append(group)
            c10d._world.pg_map[group] = asked, store
            c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(dist.Backend(asked)))
        return group, store

    def _store_for_port(self, host_name: str = "", port: int = 0, *_: Any, **__: Any) -> Store:
        """A `TCPStore` would listen on every interface."""
        return PrefixStore(f"port {port}", self.open_store())


def _destroy(destroy: Callable[..., None], group: Any = None) -> None:
    """Later groups get new names, as a record tells groups apart by name."""
    count = c10d._world.group_count
    destroy(group)
    c10d._world.group_count = count


def _barrier(barrier: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
    for options in (*args, *kwargs.values()):
        if hasattr(options, "device_ids"):
            options.device, options.device_ids = torch.device("cpu"), []
    return barrier(group, *args, **kwargs)


def _check_hook(check: Callable[..., None], *args: Any) -> None:
    """DDP allows its bfloat16 hooks only in a build for CUDA."""
    with mock.patch.object(torch.version, "cuda", torch.version.cuda or "12"):
        check(*args)


def _split(
    parent_pg: Any = None,
    split_ranks: Any = (),
    timeout: Any = None,
    pg_options: Any = None,
    group_desc: str | None = None,
    backend: str | None = None,
) -> Any:
    """Only the parent's ranks call it, so only the members can take part in making each group."""
    members = dist.get_process_group_ranks(parent_pg or dist.group.WORLD)
    for places in split_ranks:
        ranks = [members[place] for place in places]
        if dist.get_rank() in ranks:
            backend = backend or dist.get_backend(parent_pg)
            return dist.new_group(
                ranks, backend=backend, use_local_synchronization=True, group_desc=group_desc
            )
    return None


class _ProcessGroupNCCL:
    """The CPU builds lack the class, from which scripts take the options of their groups."""

    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)
    NCCLConfig = SimpleNamespace

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = SimpleNamespace()
            self._timeout = None
