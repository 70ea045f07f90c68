"""Megatron-Core."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.dist_checkpointing.dict_utils import nested_values
from megatron.core.dist_checkpointing.mapping import ShardedTensor, ShardedTensorFactory
from megatron.core.distributed.data_parallel_base import _BaseDataParallel
from megatron.core.optimizer import optimizer as optimizers
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.moe.experts import SequentialMLP

from shardcheck.adapters.interface import Adapter, Axis, Master, Shard

_WRAPPERS = (_BaseDataParallel, Float16Module)


class Megatron(Adapter):
    releases = ("0.16", "0.21")

    def __init__(self) -> None:
        super().__init__()
        self._first_experts: dict[torch.nn.Module, int] = {}  # By the list that holds them.

    def steps(self) -> Iterator[tuple[type, str]]:
        for name in ("ChainedOptimizer", "MixedPrecisionOptimizer", "FP32Optimizer"):
            yield getattr(optimizers, name), "step"

    def child_name(self, parent: Any, key: str) -> str:
        child = parent._modules[key]
        if isinstance(parent, _WRAPPERS):
            return ""
        # Each rank numbers its experts and its layers from 0.
        if isinstance(parent, SequentialMLP) and key == "local_experts":
            self._first_experts[child] = parent.ep_group.rank() * parent.num_local_experts
        if parent in self._first_experts:
            return str(self._first_experts[parent] + int(key))
        return (
            str(child.layer_number - 1) if key.isdigit() and hasattr(child, "layer_number") else key
        )

    def shards(self, module: Any, name: str) -> Iterator[Shard]:
        """A checkpoint's description has it all. A param's attributes do not name its group."""
        if isinstance(module, _WRAPPERS) or not hasattr(module, "sharded_state_dict"):
            return
        entries = module.sharded_state_dict(metadata={"dp_cp_group": dist.group.WORLD})
        stage = _ranks(parallel_state.get_tensor_and_data_parallel_group(True))
        for key, param in module.named_parameters():
            if not isinstance(entry := entries.get(key), ShardedTensor | ShardedTensorFactory):
                continue
            shape, positions = _place(entry, param)
            is_tied = entry.key == "embedding.word_embeddings.weight"
            yield Shard(
                param=param,
                shape=shape,
                positions=None if tuple(param.shape) == shape else positions,
                holders=_ranks(dist.group.WORLD) if is_tied else stage,
                name=f"{name}.{entry.key}".lstrip(".") if is_tied else None,
                is_stale_after_step=any(map(_gathers_late, self.steppers)),
            )

    def masters(self) -> Iterator[Master]:
        for one in self.steppers:
            if hasattr(one, "shard_fp32_groups"):  # The distributed optimizer.
                params = one.model_fp32_groups + one.model_float16_groups
                masters = one.shard_fp32_groups + one.shard_fp32_from_float16_groups
                for param, master in _pairs(params, masters):
                    start = one._get_model_param_range_map(param)["param"].start
                    yield Master(param=param, tensor=master, count=master.numel(), start=start)
            elif hasattr(one, "float16_groups"):
                for param, master in _pairs(one.float16_groups, one.fp32_from_float16_groups):
                    yield Master(param=param, tensor=master, count=master.numel())

    def axes(self) -> Iterator[Axis]:
        if parallel_state.is_initialized():
            yield Axis("data parallel", _ranks(parallel_state.get_data_parallel_group()), True)
            yield Axis("context parallel", _ranks(parallel_state.get_context_parallel_group()))
            yield Axis("pipeline", _ranks(parallel_state.get_pipeline_model_parallel_group()))
            yield Axis("tensor parallel", _ranks(parallel_state.get_tensor_model_parallel_group()))
            yield Axis("experts", _ranks(parallel_state.get_expert_model_parallel_group()))


def _place(entry: Any, param: torch.Tensor) -> tuple[tuple[int, ...], torch.Tensor]:
    """The whole's shape, and the param's positions. A gated MLP's weight lies in two boxes."""
    numbered = dataclasses.replace(
        entry, data=torch.arange(param.numel()).view(param.shape), **_type_of(entry)
    )
    boxes = (
        nested_values(numbered.build()) if isinstance(entry, ShardedTensorFactory) else [numbered]
    )
    positions = torch.empty(param.numel(), dtype=torch.int64)
    for box in boxes:
        # Layers and experts are leading axes of a checkpoint's tensor, and are part of our names.
        shape = tuple(box.global_shape[box.prepend_axis_num :])
        corner = zip(box.global_offset[box.prepend_axis_num :], box.local_shape, strict=True)
        inside = torch.arange(math.prod(shape)).view(shape)[
            tuple(slice(at, at + n) for at, n in corner)
        ]
        positions[box.data.flatten()] = inside.flatten()
    return shape, positions


def _type_of(entry: Any) -> dict[str, torch.dtype]:
    return {"dtype": torch.int64} if isinstance(entry, ShardedTensor) else {}


def _gathers_late(optimizer: Any) -> bool:
    return hasattr(optimizer, "shard_fp32_groups") and optimizer.ddp_config.overlap_param_gather


def _pairs(params: list[list[Any]], masters: list[list[Any]]) -> Iterator[tuple[Any, Any]]:
    for own, theirs in zip(params, masters, strict=True):
        yield from zip(own, theirs, strict=True)


def _ranks(group: Any) -> list[int]:
    return dist.get_process_group_ranks(group)
