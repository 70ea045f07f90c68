"""torchtitan. Its params are DTensors, which say themselves where they lie."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torchtitan.components.data.loader import GrainDataLoader
from torchtitan.training_engine import TrainingEngine

from shardcheck.adapters.interface import Adapter, Axis

_AXES = {
    "dp": "FSDP2",
    "cp": "context parallel",
    "pp": "pipeline",
    "tp": "tensor parallel",
    "ep": "experts",
}


class TorchTitan(Adapter):
    releases = ("0.4", "0.4")

    def steps(self) -> Iterator[tuple[type, str]]:
        yield TrainingEngine, "optim_step"

    def axes(self) -> Iterator[Axis]:
        for engine in self.steppers:
            for name, kind in _AXES.items():
                if (mesh := engine.parallelism_context.get_optional_mesh(name)) is not None:
                    yield Axis(kind, dist.get_process_group_ranks(mesh.get_group()), name == "dp")

    def loaders(self) -> Iterator[type]:
        yield GrainDataLoader

    def join(self, batches: Sequence[Any]) -> Any:
        """A microbatch is one row of tokens, in which each document's positions start from 0."""
        joined = {}
        for field in dataclasses.fields(batches[0]):
            parts = [getattr(batch, field.name) for batch in batches]
            if isinstance(parts[0], torch.Tensor):
                is_count = field.name.endswith("_counts")
                joined[field.name] = torch.stack(parts).sum(0) if is_count else torch.cat(parts)
        return dataclasses.replace(batches[0], **joined)
