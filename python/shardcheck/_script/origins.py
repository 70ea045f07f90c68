"""Finding where a script's data comes from, so that the reference can be given the ranks' data.

An origin is the tensor from which a batch is computed. In

    rows = tokens[start : start + 8];  loss = cross_entropy(model(rows[:, :-1]), rows[:, 1:])

it is `rows`. If the reference is given all ranks' `rows`, then inputs, targets and any count of
them follow. Each tensor carries its origins, and they are used once they reach a gradient's graph.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor
from torch.utils.weak import WeakIdKeyDictionary

from shardcheck._script.callers import caller_outside_torch, is_called_by_user, module_of
from shardcheck._script.models import Member
from shardcheck._script.nominal_types import mark, nominal_type
from shardcheck._script.quiet import as_array, is_readable, nested_tensors, unobserved
from shardcheck._script.slots import Slot
from shardcheck._script.training import Training, Watcher
from shardcheck._torch.gpu.patching import replace_name
from shardcheck._torch.plain_ops import tensors_in

_RANDOM = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("normal", "bernoulli", "multinomial", "poisson"),
    *("normal_", "uniform_", "random_", "bernoulli_", "exponential_"),
}
_FROM_OUTSIDE = {"tensor", "as_tensor", "asarray", "from_numpy", "frombuffer"}
_SPLITS = {"chunk", "split", "tensor_split", "narrow"}
_CHOOSES_ROWS = {"select", "unbind"}
_JOINS = {"stack", "cat", "concat", "vstack", "pad_sequence"}
_MOST_COPIED = 1 << 22  # A larger tensor is a data set, which nothing changes after it is cut up.


@dataclass(eq=False)
class Origin:
    site: str
    number: int  # Among the origins of that site.
    values: torch.Tensor | None = None  # None for a loader's batch, which is recorded as it comes.
    is_constant: bool = False  # It comes from `ones`, `arange` and the like alone.
    is_in_module: bool = False
    call: int = 0  # The number of the first origin that the same call has made.
    shares: Sequence[int] = ()  # In the reference, how many rows each rank has given.
    is_used: bool = False
    stops_gradient: dict[str, object] = field(default_factory=dict)  # The site of a `detach`.


class _Tag(NamedTuple):
    origins: tuple[Origin, ...]
    is_learnt: bool  # A param or a buffer went into it, so it is no data.


_LEARNT = _Tag((), is_learnt=True)

# Gives the tensor that takes the place of a new origin's, and fills in its `shares`.
Replace = Callable[[Origin, torch.Tensor], torch.Tensor]


class Origins(Watcher):
    def __init__(self, training: Training, give: Replace | None) -> None:
        self.shares: Sequence[int] = ()  # Those of the batch that was used last.
        self.is_paused = False
        self._training = training
        self._replace = give
        self._tags = WeakIdKeyDictionary()
        self._counts: Counter[str] = Counter()

    def install(self, patches: ExitStack) -> None:
        convert, swap = torch.from_numpy, torch.utils.swap_tensors

        def convert_and_follow(array: Any) -> Any:  # No mode is told of `from_numpy`.
            if not torch._C._is_torch_function_mode_enabled():
                return convert(array)
            return self.follow("from_numpy", (), {}, convert(array))

        def forget_and_swap(*pair: torch.Tensor) -> None:  # A tag's weak reference forbids it.
            for tensor in pair:
                self._tags.pop(tensor, None)
            swap(*pair)

        replace_name(patches, torch, "from_numpy", convert_and_follow)
        replace_name(patches, torch.utils, "swap_tensors", forget_and_swap)

    def on_slots(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            if slot.is_buffer:
                self._tags[slot.tensor] = _LEARNT

    def before_call(self, member: Member, args: Any, kwargs: Any) -> None:
        for tensor in nested_tensors([args, kwargs]):
            self._use((self._tag(tensor) or _LEARNT).origins)

    def mark_batch(self, batch: object, origin: Origin) -> None:
        for tensor in nested_tensors(batch):
            self._tags[tensor] = _Tag((origin,), is_learnt=False)

    def follow(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        """Called after each function of PyTorch. Returns its result, or what takes its place."""
        is_many = isinstance(result, tuple | list)
        first = args[0] if name == "__setitem__" else result[0] if is_many and result else result
        if not isinstance(first, torch.Tensor) or self.is_paused:
            return result
        with torch._C.DisableTorchFunction():
            inputs = [*tensors_in(args), *tensors_in(kwargs.values())]
            # Only the source of a copy lives on in it.
            tags = [self._tag(one) for one in (inputs[1:] if name == "copy_" else inputs)]
            origins = tuple(dict.fromkeys(one for tag in tags if tag for one in tag.origins))
            if first.requires_grad:
                self._use(origins)
                return result
            outputs = [*tensors_in(result)] if is_many else [first]
            if name not in _RANDOM and any(tag and tag.is_learnt for tag in tags):
                if name in ("detach", "__get__") and inputs[0].grad_fn is not None:
                    origins += self._detached()
                self._set_tags(outputs, _Tag(origins, is_learnt=True))
                return result
            if isinstance(first, torch.nn.Parameter) or not is_readable(first):
                return result
            site = self._site_of_new_origin(name, args, inputs, tags, first)
            if not site or name == "__setitem__":
                self._set_tags(outputs, _Tag(origins, is_learnt=False))
                return result
            is_constant = name not in _RANDOM | _FROM_OUTSIDE and all(
                tag and all(one.is_constant for one in tag.origins) for tag in tags
            )
            kept = tuple(one for one in origins if one.values is None and not one.stops_gradient)
            first_origin = Origin(site, self._counts[site], is_constant=is_constant)
            made = [self._originate(first_origin, one, inputs, kept) for one in outputs]
            return type(result)(made) if is_many and len(made) == len(result) else made[0]

    def _tag(self, tensor: torch.Tensor) -> _Tag | None:
        tag: _Tag | None = self._tags.get(tensor)
        if tag is None and isinstance(tensor, DTensor):
            tag = self._tags.get(tensor._local_tensor)
        if tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
            return _Tag(tag.origins, is_learnt=True) if tag else _LEARNT
        return tag

    def _set_tags(self, tensors: Iterable[torch.Tensor], tag: _Tag) -> None:
        tag = _Tag(tuple(one for one in tag.origins if not one.is_used or _is_batch(one)), tag[1])
        for tensor in tensors:
            self._tags[tensor] = tag

    def _site_of_new_origin(
        self,
        name: str,
        args: Any,
        inputs: list[torch.Tensor],
        tags: list[_Tag | None],
        output: torch.Tensor,
    ) -> str | None:
        """None if joining the origins of the inputs gives the joined output as well."""
        if name not in _RANDOM:
            if self._training.is_in_module or not output.ndim:
                return None
            origins = [one for tag in tags if tag for one in tag.origins]
            if any(map(_is_batch, origins)):
                return None
            is_of_data = all(tags) and not all(one.is_constant for one in origins)
            if is_of_data and not _starts_a_batch(name, args, inputs, origins, output):
                return None
        # A library that cuts a batch, as into microbatches, does so in the reference too.
        is_source = name in _RANDOM or name in _FROM_OUTSIDE
        if not is_source and not is_called_by_user():
            return None
        frame = caller_outside_torch()
        # What a training library makes of Python's numbers is a count or a scale, and no sample.
        if name in _FROM_OUTSIDE and self._training.libraries.has_module(module_of(frame)):
            return None
        file = frame.f_code.co_filename
        return f"{name} at {file}:{frame.f_lineno}+{frame.f_lasti}"

    def _originate(
        self,
        first: Origin,
        tensor: torch.Tensor,
        inputs: list[torch.Tensor],
        kept: tuple[Origin, ...],
    ) -> torch.Tensor:
        site, is_constant = first.site, first.is_constant
        origin = replace(first, number=self._counts[site], call=first.number)
        origin.is_in_module = self._training.is_in_module
        self._counts[site] += 1
        with unobserved():
            if self._replace and (given := self._replace(origin, tensor)) is not tensor:
                if given.dtype is torch.float64:
                    mark(given, nominal_type(tensor))
                if inputs and inputs[0] is tensor and site.split()[0].endswith("_"):
                    tensor.data = given
                else:
                    tensor = given
            # A constant may be a buffer that a call has yet to fill, so it is read when it is used.
            is_copied = not is_constant and tensor.numel() <= _MOST_COPIED
            origin.values = tensor.clone() if is_copied else tensor.detach()
        self._tags[tensor] = _Tag((*kept, origin), is_learnt=False)
        return tensor

    def _detached(self) -> tuple[Origin, ...]:
        if not is_called_by_user():
            return ()
        return (Origin("", 0, stops_gradient=self._training.site()),)

    def _use(self, origins: Iterable[Origin]) -> None:
        log = self._training.log
        for origin in origins:
            if len(origin.shares) > 0:
                self.shares = origin.shares
            if origin.is_used:
                continue
            origin.is_used = True
            if origin.stops_gradient:
                log.clue("stops-gradient", **origin.stops_gradient)
                continue
            fields: dict[str, object] = {"site": origin.site, "number": origin.number}
            if origin.values is not None:
                with unobserved():
                    fields["values"] = log.store.put(as_array(origin.values))
                fields |= {"shape": tuple(origin.values.shape), "call": origin.call}
                fields |= {"constant": origin.is_constant, "in_module": origin.is_in_module}
                origin.values = origin.values.new_empty(0)
            log.add("use", **fields)


def _starts_a_batch(
    name: str, args: Any, inputs: list[torch.Tensor], origins: list[Origin], output: torch.Tensor
) -> bool:
    """Whether a function of data chooses or gathers samples, rather than working on each."""
    if name in _JOINS:
        return len({one.site for one in origins}) < len(origins)
    if name == "__getitem__":
        index = args[1][0] if isinstance(args[1], tuple) and args[1] else args[1]
        is_all = isinstance(index, slice) and index == slice(None)
        return not (is_all or index is Ellipsis or index is None)
    has_other_rows = any(one.ndim and len(one) != len(output) for one in inputs)
    if name in _SPLITS:
        return has_other_rows or output.shape == inputs[0].shape
    return has_other_rows and (len(inputs) > 1 or name in _CHOOSES_ROWS)


def _is_batch(origin: Origin) -> bool:
    return origin.values is None and not origin.stops_gradient
