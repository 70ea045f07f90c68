"""Finding a script's models, and naming their modules, params and buffers."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.nn import Module
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils.weak import WeakIdKeyDictionary

from shardcheck._record.sites import user_site
from shardcheck._record.writer import Fields
from shardcheck._script.libraries import Libraries
from shardcheck._script.slots import Slot, declare, flat_slots, master_of, slot_of

# What wrappers call the module that they wrap. It has the wrapper's own name.
_WRAPPED = {
    "_orig_mod",
    "_checkpoint_wrapped_module",
    "_fsdp_wrapped_module",
    "_forward_module",
    "_original_module",
}


@dataclass
class Member:
    """A module of a model."""

    module: Module
    name: str
    wrapper: DistributedDataParallel | None  # The one that it is inside.
    was_called: bool = False
    has_own_statistics: bool = False  # It is a batch norm that only this rank's samples reach.
    site: Fields = field(default_factory=dict)  # Where it was last called.


@dataclass
class Model:
    root: Module
    members: list[Member]
    slots: list[Slot]


class Models:
    """A model is the outermost module that holds one which the script calls.

    So a head that is called past its wrapper, or by a method other than `forward`, has the same
    names as one that is called plainly.
    """

    def __init__(self, patches: ExitStack, libraries: Libraries) -> None:
        self._libraries = libraries
        self.slots: list[Slot] = []
        self._models: list[Model] = []
        self._members: dict[int, Member] = {}
        self._by_tensor: dict[int, list[Slot]] = {}
        self._names: set[str] = set()
        self._parents = WeakIdKeyDictionary()
        self._named_at = WeakIdKeyDictionary()
        patches.enter_context(register_module_module_registration_hook(self._note_parent))

    def member(self, module: Module | None) -> Member | None:
        return self._members.get(id(module))

    def named_at(self, module: Module | None) -> Fields | None:
        """The line that has put the module into another."""
        site: Fields | None = None if module is None else self._named_at.get(module)
        return site

    def slots_of(self, tensor: torch.Tensor) -> list[Slot]:
        return self._by_tensor.get(id(tensor), [])

    def knows(self, tensor: torch.Tensor) -> bool:
        """A rank's master weights may be all padding, and then have no slot."""
        return id(tensor) in self._by_tensor

    def add(self, module: Module) -> Model | None:
        """The new part of the model that `module` belongs to; None if it has no params."""
        root = module
        while (parent := self._parents.get(root, lambda: None)()) is not None:
            if not any(child is root for child in parent.children()):
                break
            root = parent
        if next(root.parameters(), None) is None:
            return None
        members = self._members_of(root)
        slots = [one for one in self._slots_in(members) if not self.slots_of(one.tensor)]
        members = [one for one in members if not self.member(one.module)]
        # If an earlier model has taken one of the names, they all get the model's class in front.
        inner = [one.module for one in members if not one.name] or [root]
        prefix = ""
        while any(prefix + slot.path in self._names for slot in slots):
            prefix += f"{type(inner[-1]).__name__.removeprefix('FSDP')}."
        for member in members:
            member.name = (prefix + member.name).rstrip(".")
            self._members[id(member.module)] = member
        for slot in slots:
            slot.name = prefix + slot.path
            self._keep(slot)
        self._find_masters()
        self._models.append(Model(root, members, slots))
        return self._models[-1]

    def add_loose(self, tensor: torch.Tensor) -> Slot:
        """A tensor that an optimizer holds and no model does, such as a master weight."""
        number = sum(slot.module is None for slot in self.slots)
        return self._keep(slot_of(f"optimizer.params.{number}", tensor, None, None))

    def follow_replaced_params(self) -> None:
        """A model that has run may be sharded or moved later, which gives it new tensors."""
        for model in self._models:
            old = {slot.path: slot for slot in model.slots}
            for new in self._slots_in(self._members_of(model.root)):
                if (slot := old.get(new.path)) and (
                    slot.tensor is not new.tensor or new.is_declared
                ):
                    self._by_tensor.pop(id(slot.tensor), None)
                    vars(slot).update(vars(new), name=slot.name)
                    self._by_tensor.setdefault(id(slot.tensor), []).append(slot)
        self._find_masters()

    def _members_of(self, root: Module) -> list[Member]:
        return list(_walk(root, "", None, set(), self._libraries))

    def _slots_in(self, members: list[Member]) -> list[Slot]:
        slots = list(_slots(members))
        unplaced = {id(slot.tensor): slot for slot in slots if not slot.is_buffer}
        for member in members:
            self._libraries.note_use(member.module)
            if any(id(param) in unplaced for param in member.module.parameters()):
                for shard in self._libraries.ask("shards", member.module, member.name):
                    if slot := unplaced.pop(id(shard.param), None):
                        declare(slot, shard)
        return slots

    def _find_masters(self) -> None:
        masters = self._libraries.ask("masters")
        self._by_tensor |= {id(master.tensor): [] for master in masters}
        for master in masters:
            for slot in self.slots_of(master.param) if master.count else []:
                slot.master = master_of(slot, master)
                self._by_tensor[id(master.tensor)].append(slot.master)

    def _keep(self, slot: Slot) -> Slot:
        self.slots.append(slot)
        self._names.add(slot.name)
        self._by_tensor.setdefault(id(slot.tensor), []).append(slot)
        return slot

    def _note_parent(self, parent: Module, _: str, child: Module | None) -> None:
        if child is not None and child is not parent:
            known = self._parents.get(child, lambda: None)()
            if known is None or not any(one is child for one in known.children()):
                self._parents[child] = weakref.ref(parent)
                self._named_at[child] = user_site()


def _walk(
    module: Module,
    name: str,
    wrapper: DistributedDataParallel | None,
    seen: set[int],
    libraries: Libraries,
) -> Iterator[Member]:
    if id(module) in seen:
        return
    seen.add(id(module))
    yield Member(module, name, wrapper)
    inner = module if isinstance(module, DistributedDataParallel) else wrapper
    for key, child in module.named_children():
        own = "" if key in _WRAPPED or inner is module else libraries.child_name(module, key)
        yield from _walk(child, f"{name}.{own}".strip("."), inner, seen, libraries)


def _slots(members: list[Member]) -> Iterator[Slot]:
    """A tied param has one slot, under its first name."""
    paths = {id(member.module): member.name for member in members}
    seen: set[int] = set()
    for member in members:
        module = member.module
        if isinstance(module, FullyShardedDataParallel) and (handle := module._handle):
            flat = handle.flat_param
            seen |= {id(flat), *map(id, flat._params or [])}
            yield from flat_slots(handle, paths)
        wrapper = member.wrapper
        tensors: list[tuple[bool, str, torch.Tensor | None]]
        tensors = [(False, *one) for one in module._parameters.items()]
        # A buffer that no checkpoint holds is a cache, which each rank fills in its own way.
        caches = module._non_persistent_buffers_set
        tensors += [(True, *one) for one in module._buffers.items() if one[0] not in caches]
        for is_buffer, key, tensor in tensors:
            if tensor is None or id(tensor) in seen or tensor.is_meta:
                continue
            if torch.nn.parameter.is_lazy(tensor):
                continue
            seen.add(id(tensor))
            name = f"{member.name}.{key}".lstrip(".")
            holders = None
            if wrapper and not any(name.endswith(one) for one in wrapper.parameters_to_ignore):
                holders = dist.get_process_group_ranks(wrapper.process_group)
            slot = slot_of(name, tensor, module, holders)
            slot.is_buffer = is_buffer
            yield slot
