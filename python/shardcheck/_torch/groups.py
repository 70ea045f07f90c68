"""Seeing process groups being made, and how NCCL would connect each on a cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from shardcheck._record.sites import call_site
from shardcheck._record.writer import Group, RankWriter
from shardcheck._torch.gpu.patching import wrap

_INIT_PARAMETERS = (
    "backend init_method timeout world_size rank store group_name pg_options device_id"
)
_NEW_GROUP_PARAMETERS = (
    "timeout backend backend_options pg_tag use_local_synchronization group_desc device_id"
)


@dataclass(frozen=True)
class _Request:
    """What the code asks of a group, whichever backend stands in for that."""

    is_nccl: bool = True
    has_device_id: bool = False

    def changed_by(self, backend: object, device_id: object) -> _Request:
        name = str(backend).lower()
        is_nccl = "nccl" in name or not ("gloo" in name or "mpi" in name)
        return _Request(
            is_nccl=is_nccl if backend else self.is_nccl,
            has_device_id=self.has_device_id or device_id is not None,
        )

    @property
    def connects(self) -> str | None:
        if not self.is_nccl:
            return None
        return "eagerly" if self.has_device_id else "on_first_use"


_default_request = _Request()


def watch_default_group(patches: ExitStack) -> None:
    """Call this after `init_process_group` is replaced, and before the user's code imports it."""

    def init(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        global _default_request
        named = dict(zip(_INIT_PARAMETERS.split(), args, strict=False)) | kwargs
        _default_request = _Request().changed_by(named.get("backend"), named.get("device_id"))
        return original(*args, **kwargs)

    wrap(patches, dist, "init_process_group", init)


class GroupRecorder:
    """Writes each `new_group` to the record, and describes the groups of calls."""

    def __init__(self, writer: RankWriter, *, is_fake: bool) -> None:
        self._writer = writer
        self._is_fake = is_fake
        self._requests: dict[str, _Request] = {}  # These two go by PyTorch's name of the group.
        self._groups: dict[str, Group] = {}

    @property
    def _default(self) -> _Request:
        return _request_of(dist.group.WORLD) if self._writer.begins_late else _default_request

    def watch(self, patches: ExitStack) -> None:
        # `new_group` looks this up at each call, so it matters not who has imported that.
        wrap(patches, distributed_c10d, "_new_group_with_tag", self._make)

    def describe(self, group: dist.ProcessGroup) -> Group:
        name = group.group_name
        if name not in self._groups:
            unseen = _request_of(group) if self._writer.begins_late else self._default
            description = group.group_desc
            self._groups[name] = Group(
                name,
                tuple(dist.get_process_group_ranks(group)),
                axis=description.removeprefix("mesh_") if description.startswith("mesh_") else None,
                connects=self._requests.get(name, unseen).connects,
            )
        return self._groups[name]

    def _make(
        self, make: Callable[..., Any], ranks: Iterable[int] | None = None, *args: Any, **more: Any
    ) -> Any:
        named = dict(zip(_NEW_GROUP_PARAMETERS.split(), args, strict=False)) | more
        request = self._default.changed_by(named.get("backend"), named.get("device_id"))
        everyone = range(self._writer.mesh.rank_count)
        members = [int(rank) for rank in (everyone if ranks is None else ranks)]
        is_valid = len(set(members)) == len(members) and all(one in everyone for one in members)
        if is_valid and not named.get("use_local_synchronization") and not named.get("pg_tag"):
            ordered = sorted(members) if named.get("sort_ranks", True) else members
            self._writer.new_group(ordered, {"awaits": self._awaited(request)} | call_site())
        group = make(None if ranks is None else members, *args, **more)
        if isinstance(group, dist.ProcessGroup):
            self._requests.setdefault(group.group_name, request)
        return group

    def _awaited(self, request: _Request) -> str | None:
        if request.is_nccl and self._default.is_nccl and self._default.has_device_id:
            return "all"  # The group is split off the default group's communicator.
        # gloo connects the members at once, also where it stands in for NCCL.
        stands_in = not self._is_fake and not self._writer.begins_late
        return "members" if stands_in or request.connects != "on_first_use" else None


def _request_of(group: Any) -> _Request:
    return _Request().changed_by(dist.get_backend(group), group.bound_device_id)
