"""The five kernels of `SyncBatchNorm`, which PyTorch has only for CUDA.

With them its own code runs, and makes its own calls. Channels are along dim 1.
"""

from __future__ import annotations

from contextlib import ExitStack
from unittest import mock

import torch
from torch import Tensor


def install(patches: ExitStack) -> None:
    for kernel in (
        batch_norm_stats,
        batch_norm_gather_stats_with_counts,
        batch_norm_elemt,
        batch_norm_backward_reduce,
        batch_norm_backward_elemt,
    ):
        patches.enter_context(mock.patch.object(torch, kernel.__name__, kernel))


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _other_dims(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _along_channels(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.dim() - 2))


def batch_norm_stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _other_dims(x), correction=0)
    return mean, (variance + eps).rsqrt()


def batch_norm_gather_stats_with_counts(
    x: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """Join the ranks' statistics, which have a row for each rank."""
    counts = counts.to(means.dtype)[:, None]
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    squares = ((inverse_deviations**-2 - eps + (means - mean) ** 2) * counts).sum(0)
    for running, new in ((running_mean, mean), (running_variance, squares / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * running + momentum * new)
    return mean, (squares / total + eps).rsqrt()


def batch_norm_elemt(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    inverse_deviation: Tensor,
    eps: float,
) -> Tensor:
    factor = inverse_deviation if weight is None else inverse_deviation * weight
    y = (x - _along_channels(mean, x)) * _along_channels(factor, x)
    return (y if bias is None else y + _along_channels(bias, x)).to(x.dtype)


def batch_norm_backward_reduce(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    *_: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The two sums that the ranks add up, and this rank's gradients of the weight and the bias."""
    plain = _wide(gradient).sum(_other_dims(x))
    centred = (gradient * (x - _along_channels(mean, x))).sum(_other_dims(x))
    dtype = mean.dtype if weight is None else weight.dtype
    return plain, centred, (centred * inverse_deviation).to(dtype), plain.to(dtype, copy=True)


def batch_norm_backward_elemt(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    plain_sum: Tensor,
    centred_sum: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    slope = _along_channels(centred_sum / total * inverse_deviation**2, x)
    shifted = gradient - _along_channels(plain_sum / total, x)
    factor = inverse_deviation if weight is None else inverse_deviation * weight
    result = (shifted - (x - _along_channels(mean, x)) * slope) * _along_channels(factor, x)
    return result.to(x.dtype)
