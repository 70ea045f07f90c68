"""Recording the parallel plan that a model's wrappers and DTensors show, and how it is used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from shardcheck._record.sites import frames, is_users_file
from shardcheck._record.writer import Fields
from shardcheck._script.models import Member, Model
from shardcheck._script.quiet import as_array, is_readable, unobserved
from shardcheck._script.training import Training, Watcher
from shardcheck._script.values import digest

_SYNC_FLAG = "require_backward_grad_sync"


class Wrappers(Watcher):
    def __init__(self, training: Training, patches: ExitStack) -> None:
        self._training = training
        self._log = training.log
        self._flag_sites: dict[int, Fields] = {}  # Where each DDP was last told not to reduce.
        set_attribute = DistributedDataParallel.__setattr__

        def set_and_note(wrapper: Any, name: str, value: Any) -> None:
            if name == _SYNC_FLAG and not value:
                self._flag_sites[id(wrapper)] = training.site()
            set_attribute(wrapper, name, value)

        patches.enter_context(
            mock.patch.object(DistributedDataParallel, "__setattr__", set_and_note)
        )

    def on_model(self, model: Model) -> None:
        if axes := self._training.libraries.ask("axes"):
            for axis in axes:
                self._log.clue(
                    "plan", kind=axis.kind, ranks=list(axis.ranks), averages=axis.splits_data
                )
            return
        averaged = [group for member in model.members for group in _averaging(member.module)]
        for kind, ranks in averaged:
            self._log.clue("plan", kind=kind, ranks=ranks, averages=True)
        for slot in model.slots:
            mesh = slot.tensor.device_mesh if isinstance(slot.tensor, DTensor) else None
            for ranks in [_ranks(mesh.get_group(dim)) for dim in range(mesh.ndim)] if mesh else []:
                if not any(ranks == group for _, group in averaged):
                    self._log.clue("plan", kind="tensor parallel", ranks=ranks, averages=False)

    def before_call(self, member: Member, args: Any, kwargs: Any) -> None:
        module = member.module
        wrapper = module if isinstance(module, DistributedDataParallel) else member.wrapper
        if wrapper is None:
            return
        trained = (one for one in module.parameters() if one.requires_grad)
        names = [slot.name for one in trained for slot in self._training.models.slots_of(one)]
        if wrapper is not module:
            self._log.clue("bypasses-wrapper", names=names, **self._outermost_site())
        else:
            reduces = bool(getattr(wrapper, _SYNC_FLAG))
            site = {} if reduces else self._flag_sites.get(id(wrapper), {})
            self._log.clue("reduces" if reduces else "does-not-reduce", names=names, **site)

    def _outermost_site(self) -> Fields:
        """The line that has called a method of the model, rather than one inside that method."""
        for frame in frames():
            is_method = isinstance(frame.f_locals.get("self"), torch.nn.Module)
            if is_users_file(frame.f_code.co_filename) and not is_method:
                return {"file": frame.f_code.co_filename, "line": frame.f_lineno}
        return self._training.site()


def note_replicated_inputs(training: Training, patches: ExitStack) -> None:
    """A tensor-parallel layer declares its input to be the same on all ranks, and does not look."""
    from_local = DTensor.from_local

    def declare(local: torch.Tensor, *args: Any, **kwargs: Any) -> DTensor:
        tensor = from_local(local, *args, **kwargs)
        is_replicated = all(one.is_replicate() for one in tensor.placements)
        if is_replicated and training.is_in_module and not training.log.step and is_readable(local):
            with unobserved():
                training.log.add("replicated", digest=digest(as_array(local)))
        return tensor

    patches.enter_context(mock.patch.object(DTensor, "from_local", staticmethod(declare)))


def _ranks(group: Any) -> list[int]:
    return dist.get_process_group_ranks(group)


def _averaging(module: Any) -> Iterator[tuple[str, list[int]]]:
    """The groups over which this wrapper averages gradients."""
    if isinstance(module, DistributedDataParallel):
        yield "DDP", _ranks(module.process_group)
    elif isinstance(module, FullyShardedDataParallel):
        if across := getattr(module, "_inter_node_pg", None):
            yield "replicas", _ranks(across)
        yield "FSDP1", _ranks(module.process_group)
    elif isinstance(module, FSDPModule):
        for group in _param_groups(module._get_fsdp_state()):
            info = group.mesh_info
            if info.replicate_mesh_dim is not None:
                yield "replicas", _ranks(info.replicate_process_group)
            if info.shard_mesh_dim is not None:
                yield "FSDP2", _ranks(info.shard_process_group)


def _param_groups(state: Any) -> list[Any]:
    # Up to PyTorch 2.10 a state has one group at most.
    return list(
        getattr(state, "_fsdp_param_groups", None) or filter(None, [state._fsdp_param_group])
    )
