"""One process on the virtual GPU. What is expected is what PyTorch documents for CUDA."""

import contextlib
import copy
import io
import sys
import threading

import pytest

import shardcheck

pytest.importorskip("torch")

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention import flex_attention as flex
from torch.overrides import TorchFunctionMode
from torch.utils import cpp_extension
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from shardcheck._torch import gpu

FIRST, SECOND, CPU = torch.device("cuda", 0), torch.device("cuda", 1), torch.device("cpu")


@contextlib.contextmanager
def two_gpus():
    with contextlib.ExitStack() as patches:
        gpu.install(2, patches)
        torch.cuda.set_device(0)
        torch.manual_seed(0)
        yield patches


@pytest.fixture
def patches():
    with two_gpus() as stack:
        yield stack


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def under_default_device():
    with torch.device("cuda:1"):
        return nn.Linear(2, 2).weight


def on_second():
    with torch.cuda.device(1):
        return torch.ones(2).cuda()


def saved_and_loaded(tensor, **options):
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    return torch.load(file, **options)


@pytest.mark.parametrize(
    ("make", "device"),
    [
        (lambda: torch.ones(2), CPU),
        (lambda: torch.Tensor(2), CPU),
        (lambda: torch.ones(2, device="cuda"), FIRST),
        (lambda: torch.ones(2, device=1), SECOND),
        (lambda: torch.tensor([1.0], device=torch.device(1)), SECOND),
        (lambda: torch.as_tensor(np.ones(2), device="cuda"), FIRST),
        (lambda: torch.ones(2).to(1, torch.half, True), SECOND),
        (lambda: torch.ones(2).to(torch.ones(1).cuda(1)), SECOND),
        (lambda: torch.ones(2).type_as(torch.ones(1).cuda()), FIRST),
        (lambda: torch.ones(2).cuda().double().cpu(), CPU),
        (lambda: (torch.tensor(2.0) * torch.ones(2, 2).cuda(1)).T[0].sum(), SECOND),
        (lambda: torch.ones(2).cuda().new_tensor([3]), FIRST),
        (lambda: torch.zeros_like(torch.ones(2).cuda(), device="cpu"), CPU),
        (lambda: torch.ones(2).copy_(torch.ones(2).cuda()), CPU),
        (lambda: copy.deepcopy(torch.ones(2).cuda(1)), SECOND),
        (lambda: torch.eye(2).cuda().to_sparse().to_dense(), FIRST),
        (lambda: torch.vmap(torch.sin)(torch.ones(2).cuda()), FIRST),
        (lambda: nn.Linear(2, 2).to(1).bias, SECOND),
        (lambda: nn.Linear(2, 2, device="meta").to_empty(device="cuda").bias, FIRST),
        (lambda: torch.cuda.LongTensor([1]), FIRST),
        (lambda: torch.ones(2).type("torch.cuda.HalfTensor"), FIRST),
        (lambda: saved_and_loaded(torch.ones(2).cuda(1)), SECOND),
        (lambda: saved_and_loaded(torch.ones(2).cuda(), map_location="cpu"), CPU),
        (lambda: saved_and_loaded(torch.ones(2), map_location="cuda:1"), SECOND),
        (lambda: in_thread(lambda: torch.ones(2, device="cuda:1") + 1), SECOND),
        (under_default_device, SECOND),
        (on_second, SECOND),
        (lambda: nn.GRU(2, 2).cuda()(torch.ones(3, 2).cuda())[0], FIRST),
        (lambda: torch.rand(2, device=11), torch.device("cuda", 11)),
    ],
)
def test_a_tensor_is_where_it_was_put(patches, make, device):
    tensor = make()
    assert (tensor.device, tensor.is_cuda) == (device, device != CPU)
    assert gpu.is_on_gpu(tensor) == tensor.type().startswith("torch.cuda.") == (device != CPU)


def test_a_move_copies_unless_the_tensor_is_there(patches):
    host = torch.zeros(2)
    moved = host.cuda()
    assert moved.to("cuda") is moved
    moved.cpu().add_(1)
    host.add_(2)
    assert moved.tolist() == [0, 0]


def test_the_machine_is_described_and_then_forgotten():
    before = torch.cuda.is_available(), torch.cuda.Stream, torch.Generator
    with two_gpus():
        assert torch.accelerator.current_accelerator(check_available=True).type == "cuda"
        assert torch.accelerator.device_count() == torch.cuda.device_count() == 2
        torch.accelerator.set_device_index(1)
        assert torch.cuda.current_device() == 1
        assert torch.cuda.get_device_capability() == (8, 0)
        assert torch.cuda.max_memory_allocated() == torch.accelerator.memory_reserved() == 0
    assert (torch.cuda.is_available(), torch.cuda.Stream, torch.Generator) == before


def test_a_loader_pins_the_batches_of_its_workers(patches):
    loader = DataLoader(TensorDataset(torch.arange(4)), 2, num_workers=1, pin_memory=True)
    batches = [batch for (batch,) in loader]
    assert all(batch.is_pinned() and not batch.cuda().is_pinned() for batch in batches)
    assert torch.cat(batches).tolist() == [0, 1, 2, 3]


def test_each_device_draws_from_its_own_generator(patches):
    on_host, on_gpu = torch.rand(4), torch.rand(4, device="cuda")
    torch.manual_seed(0)
    torch.rand(9, device="cuda:1")
    assert torch.equal(torch.rand(4, device="cuda"), on_gpu)
    F.dropout(on_gpu)
    torch.cuda.manual_seed(7)
    assert torch.equal(torch.rand(4), on_host)
    state = torch.cuda.get_rng_state()
    with torch.random.fork_rng(devices=[0]):
        first = torch.empty(4, device="cuda").normal_()
        assert not torch.equal(first, torch.empty_like(first).normal_())
    assert torch.equal(torch.cuda.get_rng_state(), state)
    own = torch.Generator("cuda").manual_seed(7)
    assert isinstance(own, torch.Generator) and isinstance(torch.Generator(), torch.Generator)
    assert torch.equal(torch.empty_like(first).normal_(generator=own), first)
    assert torch.equal(torch.cuda.get_rng_state(), state)


@pytest.mark.parametrize("use_reentrant", [True, False])
@pytest.mark.parametrize("preserves", [True, False])
def test_recomputation_draws_the_same_mask_if_told_to(patches, use_reentrant, preserves):
    x = torch.ones(64, device="cuda", requires_grad=True)
    y = checkpoint(
        lambda x: F.dropout(x) * torch.ones(64, device="cuda"),
        x,
        use_reentrant=use_reentrant,
        preserve_rng_state=preserves,
    )
    y.sum().backward()
    assert torch.equal(x.grad, y) == preserves


def test_a_further_mode_holds_in_backward_and_in_threads(patches):
    class Doubling(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            return 2 * result if func is torch.ones else result

    x = torch.zeros(1, device="cuda", requires_grad=True)
    x.register_hook(lambda gradient: torch.ones(1, device=gradient.device))
    gpu.run_everywhere(Doubling, patches)
    x.sum().backward()
    assert x.grad.item() == in_thread(lambda: torch.ones(1, device="cuda")).item() == 2


def test_autocast_follows_cudas_rules_and_spares_the_host(patches):
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        y = x @ x
        assert y.dtype == torch.einsum("ab,bc", x, x).dtype == torch.float16
        assert y.softmax(0).dtype == F.layer_norm(y, [2]).dtype == y.sum().dtype == torch.float32
        assert (x.cpu() @ x.cpu()).dtype == torch.float32
        assert (x.double() @ x.double()).dtype == torch.float64
    with torch.autocast("cpu"):
        assert (x @ x).dtype == torch.float32


def scaled_step(fused):
    """The gradient is 2**14, and float16 overflows once that is scaled by 4."""
    weight = torch.ones(1, 1, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=2**-14, fused=fused)
    scaler = torch.amp.GradScaler(init_scale=4)
    seen = []
    for _ in range(2):
        with torch.autocast("cuda"):
            loss = (torch.full((1, 1), 2.0**14, device="cuda") @ weight).sum()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        seen.append((weight.item(), scaler.get_scale()))
    return seen


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_the_step_that_overflows_unless_precision_is_kept(patches, fused):
    assert scaled_step(fused) == [(1, 2), (0, 2)]
    gpu.keep_full_precision(patches)
    assert scaled_step(fused) == [(0, 1), (-1, 1)]


def test_a_compiled_model_runs_eagerly_under_its_usual_names(patches):
    model = torch.compile(nn.Linear(2, 2).cuda(), mode="max-autotune", fullgraph=True)
    model(torch.ones(2, device="cuda")).sum().backward()
    assert dict(model.named_parameters())["_orig_mod.bias"].grad.tolist() == [1, 1]


def test_flex_attention_agrees_with_plain_attention(patches):
    query = torch.randn(2, 4, 6, 8, device="cuda", dtype=torch.float64, requires_grad=True)
    key, value = torch.randn(2, 2, 2, 6, 8, device="cuda", dtype=torch.float64)
    slopes, at = torch.rand(4, device="cuda", dtype=torch.float64), torch.arange(6, device="cuda")
    causal = flex.create_block_mask(lambda b, h, q, k: q >= k, None, None, 6, 6, BLOCK_SIZE=2)
    got = torch.compile(flex.flex_attention)(
        query, key, value, lambda s, b, h, q, k: s + slopes[h] * (k - q), causal, enable_gqa=True
    )
    bias = (slopes[:, None, None] * (at - at[:, None])).masked_fill(at > at[:, None], -torch.inf)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        want = F.scaled_dot_product_attention(query, key, value, bias, enable_gqa=True)
    torch.testing.assert_close(got, want)
    gradients = [torch.autograd.grad(one.square().sum(), query) for one in (got, want)]
    torch.testing.assert_close(*gradients)


def test_a_router_counts_integers_under_a_profiler(patches, capfd):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        counts = torch.histc(torch.tensor([0, 2, 2], device="cuda"), 3, 0, 3)
    assert (counts.tolist(), counts.dtype) == ([1, 0, 2], torch.int64)
    assert "Failed to record" not in capfd.readouterr().err


def swallowed():
    with contextlib.suppress(Exception):
        torch.cuda.CUDAGraph()


def only_for_cuda():
    with torch.library._scoped_library("ours", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: 2 * x, "CUDA")
        torch.ops.ours.twice(torch.ones(1).cuda())


@pytest.mark.parametrize(
    ("code", "lines_down", "words"),
    [
        (lambda: torch.cuda.graph(torch.cuda.CUDAGraph()), 0, "CUDA graphs"),
        (lambda: cpp_extension.load("fused", ["fused.cu"]), 0, "CUDA extension `fused`"),
        (lambda: nn.DataParallel(nn.Linear(1, 1).cuda())(torch.ones(2, 1)), 0, "DataParallel"),
        (lambda: torch.cuda.current_blas_handle(), 0, "needs CUDA itself"),
        (swallowed, 2, "CUDA graphs"),
        (only_for_cuda, 4, "ours::twice"),
    ],
)
def test_what_needs_a_real_gpu_is_inconclusive_at_its_line(code, lines_down, words):
    with pytest.raises(shardcheck.Inconclusive, match=words) as refusal, two_gpus():
        code()
    assert f"{__file__}:{code.__code__.co_firstlineno + lines_down}:" in str(refusal.value)


def test_a_triton_kernel_is_inconclusive():
    triton = pytest.importorskip("triton")

    @triton.jit
    def double(x):
        pass

    with pytest.raises(shardcheck.Inconclusive, match="Triton kernel `double`") as end, two_gpus():
        line = sys._getframe().f_lineno + 1
        double[(1,)](torch.ones(1).cuda())
    assert f"{__file__}:{line}:" in str(end.value)
