"""Kernels that only a GPU has, against PyTorch's own CPU code for the same arithmetic."""

import itertools
from functools import partial

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from test_virtual_gpu import two_gpus
from torch.nn.attention import varlen

from shardcheck._torch.gpu import deepspeed_ops

draw = partial(torch.randn, dtype=torch.float64)


@pytest.mark.parametrize("window", [(-1, -1), (-1, 0), (1, 0)])
def test_packed_attention_is_that_of_each_sequence(window):
    starts = [0, 3, 3, 8]
    query, key, value = draw(8, 4, 5), draw(8, 2, 5), draw(8, 2, 5)
    with two_gpus():
        offsets = torch.tensor(starts)
        got = varlen.varlen_attn(query, key, value, offsets, offsets, 5, 5, window_size=window)
    for begin, end in itertools.pairwise(starts):
        seen = torch.ones(end - begin, end - begin, dtype=torch.bool)
        seen = seen if window[1] < 0 else seen.tril()
        seen = seen if window[0] < 0 else seen.triu(-window[0])
        own = (one[begin:end].transpose(0, 1) for one in (query, key, value))
        wanted = F.scaled_dot_product_attention(*own, seen, enable_gqa=True)
        torch.testing.assert_close(got[begin:end], wanted.transpose(0, 1))


def test_a_grouped_product_and_its_gradients_are_each_experts():
    rows, weights = draw(6, 4, requires_grad=True), draw(3, 4, 2, requires_grad=True)
    wanted = torch.cat([rows[:2] @ weights[0], rows[2:] @ weights[2]])
    with two_gpus():
        got = torch._grouped_mm(rows, weights, torch.tensor([2, 2, 6], dtype=torch.int32))
        gradients = torch.autograd.grad(got.square().sum(), (rows, weights))
    torch.testing.assert_close(got, wanted)
    torch.testing.assert_close(
        gradients, torch.autograd.grad(wanted.square().sum(), (rows, weights))
    )


def test_a_product_into_a_wider_type_is_not_rounded_on_the_way():
    left, right = torch.randn(3, 50).bfloat16(), torch.randn(50, 2).bfloat16()
    with two_gpus():
        got = torch.mm(left, right, out_dtype=torch.float32)
    torch.testing.assert_close(got, left.float() @ right.float())


def fused_adam(is_decoupled, step, param, gradient, state):
    lists = [[gradient], [param], [state[0]], [state[1]]]
    kernel = deepspeed_ops._OPS["fused_adam"]().multi_tensor_adam
    kernel(2048, None, lists, 0.1, 0.9, 0.999, 1e-8, step, is_decoupled, 1, 0.3)


def host_adam(is_decoupled, step, param, gradient, state):
    op = deepspeed_ops._OPS["cpu_adam"]()
    op.create_adam(0, 0.1, 0.9, 0.999, 1e-8, 0.3, is_decoupled, False)
    op.adam_update(0, step, 0.1, 0.9, 0.999, 1e-8, 0.3, True, param, gradient, *state)


def host_adagrad(step, param, gradient, state):
    op = deepspeed_ops._OPS["cpu_adagrad"]()
    op.adagrad_update(0, step, 0.1, 1e-10, 0.3, param, gradient, state[0])


@pytest.mark.parametrize(
    ("update", "peer"),
    [
        (partial(fused_adam, 0), torch.optim.Adam),
        (partial(fused_adam, 1), torch.optim.AdamW),
        (partial(host_adam, False), torch.optim.Adam),
        (partial(host_adam, True), torch.optim.AdamW),
        (host_adagrad, torch.optim.Adagrad),
    ],
)
def test_deepspeeds_optimizers_step_as_pytorchs(update, peer):
    ours, state = draw(9), torch.zeros(2, 9, dtype=torch.float64)
    theirs = ours.clone()
    optimizer = peer([theirs], lr=0.1, weight_decay=0.3)
    for step in (1, 2, 3):
        theirs.grad = draw(9)
        update(step, ours, theirs.grad.clone(), state)
        optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_lion_moves_by_the_rate_against_the_sign():
    param, mean = torch.tensor([1.0, 1.0]), torch.tensor([1.0, 0.0])
    kernel = deepspeed_ops._OPS["fused_lion"]().multi_tensor_lion
    kernel(2048, None, [[torch.tensor([-2.0, -2.0])], [param], [mean]], 0.1, 0.9, 0.5, 1, 0.2)
    assert param.tolist() == pytest.approx([0.98 - 0.1, 0.98 + 0.1])
    assert mean.tolist() == pytest.approx([-0.5, -1])


def test_lamb_moves_by_the_rate_times_the_params_norm():
    param, (mean, square) = torch.tensor([3.0, 4.0]), torch.zeros(2, 2)
    numbers = (0.1, 0.0, 0.0, 10, 0.01, 0, 1, 1, 1, 0, 0)
    deepspeed_ops._fused_lamb(
        param, torch.empty(0), mean, square, torch.tensor([2.0, -7]), *numbers
    )
    assert param.tolist() == pytest.approx([3 - 0.5 / 2**0.5, 4 + 0.5 / 2**0.5])
