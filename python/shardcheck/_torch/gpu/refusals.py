"""What only a real GPU can run. It makes the check inconclusive, at the user's line."""

from __future__ import annotations

import importlib
import importlib.util
import logging
import re
import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import TracebackType
from typing import Any, NoReturn
from unittest import mock

import torch

from shardcheck._core.errors import Inconclusive
from shardcheck._record.sites import Site, is_users_file, user_frames
from shardcheck._torch.gpu.patching import replace, wrap

# How PyTorch's builds, and compiled extensions, say that something has got through to CUDA.
_MISSING_CUDA = re.compile(
    r"not compiled with CUDA|not linked with support for cuda|'CUDA' backend|no NVIDIA driver"
    r"|No CUDA GPUs|CUDA driver version|dummy base class|has no attribute '_cuda_|libcuda\.so"
    r"|libcudart|(must|to) be (a |on )?(CUDA|GPU)|is_cuda\(\)|CUDA_HOME|without ATen_cuda"
    r"|_cpu\w*\" not implemented for",
    re.IGNORECASE,
)

# As it is imported, it warns of a CUDA toolkit with no GPU, which is just what we expect.
with mock.patch.object(logging.getLogger("torch.utils.cpp_extension"), "disabled", True):
    from torch.utils import cpp_extension

_TURN_OFF = "Turn it off for the check"

_refusals: list[Inconclusive] = []


def refuse(what: str, advice: str = _TURN_OFF) -> NoReturn:
    """End the check, even if the script catches the exception and goes on another way."""
    _refusals.append(_refusal(what, advice, user_frames()))
    raise _refusals[-1]


def _refusal(what: str, advice: str, sites: Iterable[Site]) -> Inconclusive:
    where = next((f"{file}:{line}: " for file, line in sites), "")
    return Inconclusive(f"{where}the virtual GPU cannot stand in for {what}. {advice}")


def _refusing(what: str, *advice: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: refuse(what, *advice)


def _at_the_end(_: object, error: BaseException | None, trace: TracebackType | None) -> None:
    if _refusals:
        raise _refusals[0]
    is_foreign = isinstance(error, Exception) and not isinstance(error, Inconclusive)
    if is_foreign and _MISSING_CUDA.search(str(error)):
        what = f"code that needs CUDA itself ({str(error).splitlines()[0][:200]})"
        sites = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(trace)]
        raise _refusal(what, _TURN_OFF, (one for one in sites[::-1] if is_users_file(one[0])))


def _build_extension(build: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
    sources = args[0] if args else kwargs.get("sources", [])
    files = [sources] if isinstance(sources, str) else sources
    has_cuda = any(str(file).endswith((".cu", ".cuh")) for file in files)
    if has_cuda or kwargs.get("with_cuda"):
        refuse(f"the CUDA extension `{name}`")
    return build(name, *args, **kwargs)


def _launch_triton(kernel: Any, grid: object) -> NoReturn:
    while not hasattr(kernel, "__name__") and hasattr(kernel, "fn"):  # An autotuner holds one.
        kernel = kernel.fn
    refuse(f"the Triton kernel `{getattr(kernel, '__name__', kernel)}`")


def install(patches: ExitStack) -> None:
    patches.callback(_refusals.clear)
    patches.push(_at_the_end)
    graphs = _refusing("CUDA graphs")
    replace(patches, torch.cuda.CUDAGraph, __new__=graphs)
    replace(patches, torch.cuda, make_graphed_callables=graphs, graph_pool_handle=graphs)
    replace(patches, torch.cuda, cudart=_refusing("calls of the CUDA runtime"))
    replace(patches, torch.cuda, _compile_kernel=_refusing("a CUDA kernel"))
    replace(
        patches,
        torch.nn.DataParallel,
        scatter=_refusing("nn.DataParallel over several GPUs", "Use DistributedDataParallel"),
    )
    wrap(patches, cpp_extension, "_jit_compile", _build_extension)
    if importlib.util.find_spec("triton"):
        kernels = importlib.import_module("triton.runtime.jit").KernelInterface
        replace(patches, kernels, __getitem__=_launch_triton)
