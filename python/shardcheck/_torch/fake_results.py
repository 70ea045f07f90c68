"""What a rank under capture receives: its own data, cut, repeated or scaled to fit."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import torch
from torch.testing._internal.distributed.fake_pg import FakeStore

from shardcheck._launch.reliance import Degree
from shardcheck._record.writer import Fields
from shardcheck._torch import made_up

_PIPELINE_HINT = (
    "a PipelineStage that lacks `input_args` and `output_args` asks its neighbours for their shapes"
)


class LoneStore(FakeStore):
    """The store of a rank that runs alone."""

    def set(self, *_: Any) -> None:
        pass

    def get(self, *_: Any) -> NoReturn:
        made_up.give_up("the code reads what other ranks have put in a store")

    add = check = compare_set = wait = get


def _refuse_what_needs_real_values(
    fields: Fields, inputs: Sequence[torch.Tensor], rank: int, callers: Collection[str]
) -> None:
    # A stage that lacks its shapes votes 0 in the warm-up; older versions just send objects.
    votes = "_warmup_forward_vote" in callers or "_warmup_backward_result" in callers
    if votes and fields["op"] == "send" and not inputs[0].all():
        made_up.give_up(_PIPELINE_HINT)
    if {"_shape_inference", "_recv_meta", "_send_meta"} & set(callers):
        made_up.give_up(_PIPELINE_HINT)
    for name in ("broadcast_object_list", "scatter_object_list", "recv_object_list"):
        if name in callers and fields.get("root") != rank:
            made_up.give_up(f"{name} needs an object from another rank")


def _fill(output: torch.Tensor, source: torch.Tensor) -> None:
    """Repeat or cut `source` to the size of `output`."""
    if source.numel() == 0:
        output.zero_()
    else:
        repeats = -(-output.numel() // source.numel())
        output.copy_(source.reshape(-1).repeat(repeats)[: output.numel()].view(output.shape))


def fill_outputs(
    fields: Fields,
    outputs: Sequence[torch.Tensor],
    inputs: Sequence[torch.Tensor],
    members: Sequence[int],
    rank: int,
    callers: Collection[str],
) -> None:
    """Fill a call's outputs, and take out of `fields` what only real values would decide."""
    _refuse_what_needs_real_values(fields, inputs, rank, callers)
    # Objects are padded to the longest of any rank, which one rank alone cannot know.
    if {"all_gather_object", "gather_object"} & set(callers) and fields["dtype"] == "uint8":
        fields.update(count=0, recv_counts=None)
        made_up.rely(Degree.TESTED, "the code is given objects of other ranks")
    kind = fields["op"]
    with torch.no_grad():
        for index, output in enumerate(outputs):
            if kind == "all_reduce" and fields["reduce"] == "sum" and output.dtype != torch.bool:
                output.mul_(len(members))
            elif kind == "recv" or (kind == "scatter" and not inputs):
                output.fill_(1)  # Unlike 0, it does no harm as a size, a divisor or a vote.
            elif outputs is not inputs:
                _fill(output, inputs[index * len(inputs) // len(outputs)])
    made_up.rely(Degree.CALLED, "the code waits for other ranks")
    is_root = fields.get("root") == rank
    receives = {"send": False, "broadcast": not is_root, "scatter": not is_root, "reduce": is_root}
    if len(members) > 1 and receives.get(kind, True):
        numbers = max((one.numel() for one in inputs or outputs), default=0)
        made_up.mark_received(outputs, numbers_from_each=numbers)
