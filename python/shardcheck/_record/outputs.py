"""Recording what modules return."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from shardcheck._core.naming import Naming
from shardcheck._record.adapter import Adapter, Tensor
from shardcheck._record.tensors import StepTensors

# No module has such a name, and no wildcard that is meant for modules or params matches it.
_MODEL_OUTPUT = "output()"


class Outputs:
    def __init__(self, adapter: Adapter, tensors: StepTensors, naming: Naming) -> None:
        self._adapter = adapter
        self._tensors = tensors
        self._naming = naming
        # The latest output of an inner module, and the modules that have returned that tensor.
        self._latest: Tensor | None = None
        self._latest_names: list[str] = []

    def add_inner(self, name: str, output: object) -> None:
        """Only the first tensor is recorded, as it serves to locate a fault."""
        if isinstance(output, Mapping):
            output = list(output.values())
        parts = output if isinstance(output, tuple | list) else [output]
        tensor = next(filter(self._adapter.is_tensor, parts), None)
        if tensor is None:
            return
        self._tensors.add(name, tensor, {"optional": True}, default="unknown")
        if tensor is not self._latest:
            self._latest, self._latest_names = tensor, []
        self._latest_names.append(name)

    def add_of_model(self, label: str, output: object) -> None:
        """Record every tensor. By `label`, a pipeline's stage is not taken for the whole model."""
        fields = {"optional": True, "final": True, "variant": f"of {label}"}
        fields |= self._adapter.user_site()
        for index, tensor in enumerate(filter(self._adapter.is_tensor, leaves_of(output))):
            name = f"{_MODEL_OUTPUT}[{index}]" if index else _MODEL_OUTPUT
            # What the user says of the last module's output holds if the model hands it on.
            aliases = self._latest_names if tensor is self._latest else []
            if any(map(self._naming.skips, [_MODEL_OUTPUT, name, *aliases])):
                continue
            place: dict[str, str] = {}
            for own in [*aliases, name]:
                place |= self._naming.placement(own)
            if piece := self._tensors.widened_piece(name, tensor, place):
                self._tensors.add_piece(name, piece, fields)
        self._latest = None


def leaves_of(value: object) -> Iterator[Any]:
    """What a model's input or output holds, in any mappings, sequences and dataclasses."""
    if isinstance(value, Mapping):
        yield from leaves_of(list(value.values()))
    elif isinstance(value, tuple | list):
        for part in value:
            yield from leaves_of(part)
    elif dataclasses.is_dataclass(value):
        yield from leaves_of([getattr(value, one.name, None) for one in dataclasses.fields(value)])
    else:
        yield value
