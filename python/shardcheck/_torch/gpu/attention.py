"""FlexAttention and attention over packed sequences in plain ops, as the CPU cannot train them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.nn.attention import flex_attention as flex
from torch.nn.attention import varlen

from shardcheck._torch.gpu.patching import replace
from shardcheck._torch.gpu.refusals import refuse


def install(patches: ExitStack) -> None:
    replace(patches, flex, flex_attention=flex_attention)
    replace(patches, varlen, varlen_attn=varlen_attention)


def flex_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: Callable[..., torch.Tensor] | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: object = None,
    *,
    return_aux: Any = None,
) -> Any:
    if enable_gqa:
        repeats = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    is_autocast = torch.is_autocast_enabled(query.device.type) and query.dtype != torch.float64
    dtype = torch.get_autocast_dtype(query.device.type) if is_autocast else query.dtype
    wide = torch.promote_types(dtype, torch.float32)
    with torch.autocast(query.device.type, enabled=False):
        query, key, value = (one.to(dtype).to(wide) for one in (query, key, value))
        scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
        indices = _indices(scores)
        if score_mod:
            scores = _for_each_score(score_mod, scores, *indices)
        if block_mask is not None:
            scores = scores.masked_fill(~_seen(block_mask, indices), -torch.inf)
        output, lse = _attend(scores, value)
    output = output.to(dtype)
    if return_aux is not None:
        largest = scores.detach().amax(-1) if return_aux.max_scores else None
        return output, flex.AuxOutput(lse=lse if return_aux.lse else None, max_scores=largest)
    return (output, lse) if return_lse else output


def varlen_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    cu_seq_q: torch.Tensor,
    cu_seq_k: torch.Tensor,
    max_q: int,
    max_k: int,
    *,
    return_aux: Any = None,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    **options: Any,
) -> Any:
    if any(options.get(name) is not None for name in ("seqused_k", "block_table")):
        refuse("attention over a cache of keys")
    dtype, repeats = query.dtype, query.shape[1] // key.shape[1]
    wide = torch.promote_types(dtype, torch.float32)
    key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    # A token's place counts from its sequence's end, as the kernel aligns the last query and key.
    rows, row_places = _sequences(len(query), cu_seq_q)
    columns, column_places = _sequences(len(key), cu_seq_k)
    ahead = column_places - row_places[:, None]
    seen = (rows[:, None] == columns) & (row_places[:, None] < 0) & (column_places < 0)
    for reach, distance in zip(window_size, (-ahead, ahead), strict=True):
        seen = seen if reach < 0 else seen & (distance <= reach)
    with torch.autocast(query.device.type, enabled=False):
        query, key, value = (one.transpose(0, 1).to(wide) for one in (query, key, value))
        scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
        output, lse = _attend(scores.masked_fill(~seen, -torch.inf), value)
    output = output.transpose(0, 1).to(dtype).contiguous()
    return (output, lse) if return_aux is not None and return_aux.lse else output


def _sequences(count: int, starts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's sequence, and its place from that one's end. Padding has no negative place."""
    tokens = torch.arange(count, device=starts.device)
    numbers = (tokens[:, None] >= starts[1:-1]).sum(1)
    return numbers, tokens - starts[1:][numbers]


def _attend(scores: torch.Tensor, value: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The output and the logsumexp. A row that sees no key gives zeros, and passes no gradient."""
    is_blind = scores.isneginf().all(-1, keepdim=True)
    finite = scores.masked_fill(is_blind, 0)
    output = finite.softmax(-1).masked_fill(is_blind, 0) @ value
    return output, finite.logsumexp(-1).masked_fill(is_blind[..., 0], -torch.inf)


def _indices(scores: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The batch, head, query and key of each score."""
    ranges = [torch.arange(size, device=scores.device) for size in scores.shape]
    return torch.meshgrid(ranges, indexing="ij")


def _for_each_score(function: Callable[..., Any], *tensors: torch.Tensor) -> torch.Tensor:
    """The user's function is written for single numbers."""
    with TransformGetItemToIndex():
        flat: torch.Tensor = torch.vmap(function)(*(one.flatten() for one in tensors))
    return flat.view(tensors[0].shape)


def _seen(block_mask: Any, indices: tuple[torch.Tensor, ...]) -> torch.Tensor:
    """The kernel skips the blocks that are not listed, and masks only those that are not full."""
    batch, head, row, column = indices

    def is_listed(counts: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        rows_in_block, columns_in_block = block_mask.BLOCK_SIZE
        batches, heads = counts.shape[:2]  # Either may be 1, and then holds for all.
        at = batch % batches, head % heads, row // rows_in_block
        is_used = torch.arange(columns.shape[-1], device=columns.device) < counts[at][..., None]
        return torch.any((columns[at] == (column // columns_in_block)[..., None]) & is_used, -1)

    seen = _for_each_score(block_mask.mask_mod, *indices)
    seen = seen & is_listed(block_mask.kv_num_blocks, block_mask.kv_indices)
    if block_mask.full_kv_num_blocks is None:
        return seen
    return seen | is_listed(block_mask.full_kv_num_blocks, block_mask.full_kv_indices)
