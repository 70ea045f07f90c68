"""DeepSpeed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from deepspeed.moe.experts import Experts
from deepspeed.runtime.engine import DeepSpeedEngine
from deepspeed.utils import groups

from shardcheck.adapters.interface import Adapter, Axis, Master, Shard


class DeepSpeed(Adapter):
    releases = ("0.15", "0.20")
    thin_layers = ("deepspeed.comm", "deepspeed.utils.nvtx", "deepspeed.accelerator")
    # The stream that gathers params does not wait for the step that has written them.
    known_races = (("zero/stage3.py", "zero/partition_parameters.py"),)

    def __init__(self) -> None:
        super().__init__()
        self._first_experts: dict[torch.nn.Module, int] = {}  # By the list that holds them.

    def steps(self) -> Iterator[tuple[type, str]]:
        yield DeepSpeedEngine, "_take_model_step"

    def child_name(self, parent: Any, key: str) -> str:
        if isinstance(parent, DeepSpeedEngine) and key == "module":
            return ""
        # Each rank numbers its experts from 0. A pipeline's layers have their true numbers.
        if isinstance(parent, Experts):
            rank = groups._get_expert_parallel_rank(next(parent.parameters()).group_name)
            self._first_experts[parent.deepspeed_experts] = rank * parent.num_local_experts
        return str(self._first_experts[parent] + int(key)) if parent in self._first_experts else key

    def shards(self, module: Any, name: str) -> Iterator[Shard]:
        for engine in self.steppers:
            if module is engine.module:
                yield from (_shard(param, engine) for param in module.parameters())

    def masters(self) -> Iterator[Master]:
        for optimizer in (engine.optimizer for engine in self.steppers):
            if hasattr(optimizer, "fp32_partitioned_groups_flat"):  # ZeRO 3.
                flats = optimizer.fp32_partitioned_groups_flat
                for params, flat in zip(optimizer.fp16_groups, flats, strict=True):
                    yield from _partitions_in_a_row(params, flat)
            elif hasattr(optimizer, "single_partition_of_fp32_groups"):  # ZeRO 1 and 2.
                own = optimizer.single_partition_of_fp32_groups
                yield from _ranges(
                    optimizer.bit16_groups, optimizer.bit16_groups_flat, own, optimizer
                )
            elif hasattr(optimizer, "fp32_groups_flat_partition"):  # The one for bfloat16.
                own = optimizer.fp32_groups_flat_partition
                yield from _ranges(
                    optimizer.bf16_groups, optimizer.bf16_groups_flat, own, optimizer
                )
            elif hasattr(optimizer, "fp32_groups_flat"):  # 16 bits without ZeRO, fused.
                own = optimizer.fp32_groups_flat
                yield from _ranges(optimizer.fp16_groups, optimizer.fp16_groups_flat, own, None)
            elif hasattr(optimizer, "fp32_groups"):
                for pair in zip(optimizer.fp16_groups, optimizer.fp32_groups, strict=True):
                    for param, master in zip(*pair, strict=True):
                        yield Master(param=param, tensor=master, count=master.numel())

    def axes(self) -> Iterator[Axis]:
        for engine in self.steppers:
            stage = int(engine.zero_optimization_stage())
            kind = f"ZeRO-{stage}" if stage else "data parallel"
            yield Axis(kind, _ranks(engine.data_parallel_group), splits_data=True)
            if engine.pipeline_parallelism:
                yield Axis("pipeline", _ranks(engine.grid.get_pipe_parallel_group()))
            for group in (engine.expert_parallel_group or {}).values():
                yield Axis("experts", _ranks(group))


def _shard(param: Any, engine: Any) -> Shard:
    if hasattr(param, "ds_id"):  # Under ZeRO 3 it has the shape [0] between its uses.
        first, count = _partition(param)
        return Shard(
            param=param,
            shape=param.ds_shape,
            positions=torch.arange(first, first + count),
            holders=_ranks(param.ds_process_group),
            values=lambda: param.ds_tensor[:count],
        )
    return Shard(param=param, shape=param.shape, holders=_ranks(engine.seq_data_parallel_group))


def _partition(param: Any) -> tuple[int, int]:
    """Its first position and its size, without the padding."""
    size = param.ds_tensor.ds_numel
    first = size * dist.get_rank(param.ds_process_group)
    return first, max(min(size, param.ds_numel - first), 0)


def _partitions_in_a_row(params: Sequence[Any], flat: torch.Tensor) -> Iterator[Master]:
    offset = 0
    for param in params:
        yield Master(param=param, tensor=flat, offset=offset, count=_partition(param)[1])
        offset += param.ds_tensor.ds_numel


def _ranges(params: Any, flats: Any, masters: Any, zero: Any) -> Iterator[Master]:
    """Each group's params are views of a flat tensor, and its master is a rank's share of that.

    The views say where they lie. DeepSpeed's own map is wrong under `round_robin_gradients`.
    """
    for index, (group, flat, master) in enumerate(zip(params, flats, masters, strict=True)):
        first = master.numel() * dist.get_rank(zero.real_dp_process_group[index]) if zero else 0
        for param in group:
            at = param.storage_offset() - flat.storage_offset() - first
            begin, end = max(at, 0), min(at + param.numel(), master.numel())
            yield Master(
                param=param,
                tensor=master,
                start=begin - at,
                offset=begin,
                count=max(end - begin, 0),
            )


def _ranks(group: Any) -> list[int]:
    return dist.get_process_group_ranks(group or dist.group.WORLD)
