"""Making a fresh process one rank of a PyTorch job."""

from __future__ import annotations

import contextlib
import datetime
import os
import random
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore
from torch.distributed import distributed_c10d
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

from shardcheck._journal import Journal
from shardcheck._launch import Job, Outcome, call_with_mesh, loopback_interface
from shardcheck._recorder import Options, Recorder
from shardcheck._report import Inconclusive
from shardcheck._torch import without_gpu
from shardcheck._torch.recorder import TorchRecorder

_GPUS_ON_A_NODE = 8


def position() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def recorder_for(journal: Journal, options: Options) -> Recorder:
    return TorchRecorder(journal, options)


def _join_process_group(job: Job, rank: int) -> None:
    world = job.mesh.rank_count
    on_node = min(world, _GPUS_ON_A_NODE) if job.backend == "fake" else world
    loopback = loopback_interface()
    os.environ.update(
        RANK=str(rank),
        WORLD_SIZE=str(world),
        LOCAL_RANK=str(rank % on_node),
        LOCAL_WORLD_SIZE=str(on_node),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(job.port),
        GLOO_SOCKET_IFNAME=loopback,
        NCCL_SOCKET_IFNAME=loopback,
    )
    if job.backend == "nccl":
        if torch.cuda.device_count() < world:
            raise Inconclusive(f"NCCL needs {world} GPUs, and has {torch.cuda.device_count()}")
        torch.cuda.set_device(rank)
        torch.set_default_device(torch.device("cuda", rank))
    is_fake = job.backend == "fake"
    store = FakeStore() if is_fake else FileStore(str(job.scratch / "store"), world)
    # The launcher gives up first, and can then say why.
    timeout = datetime.timedelta(seconds=2 * job.timeout)
    dist.init_process_group(job.backend, rank=rank, world_size=world, store=store, timeout=timeout)


def _keep_process_group(backend: str) -> None:
    """Code written for torchrun makes and destroys the default group itself, on its own backend."""
    modules: list[Any] = [dist, distributed_c10d]
    for module in modules:
        module.init_process_group = module.destroy_process_group = lambda *_, **__: None
    if backend == "nccl":
        return
    make_group = distributed_c10d._new_process_group_helper

    def make_on_backend(size: int, rank: int, ranks: Any, _: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs["backend_options"] = None
        return make_group(size, rank, ranks, dist.Backend(backend), *args, **kwargs)

    modules[1]._new_process_group_helper = make_on_backend


def run_rank(job: Job, rank: int) -> Outcome:
    torch.set_num_threads(max(1, (os.cpu_count() or 1) // job.mesh.rank_count))
    _join_process_group(job, rank)
    _keep_process_group(job.backend)
    if job.dtype:
        torch.set_default_dtype(getattr(torch, job.dtype))
    devices: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if job.backend != "nccl":
        without_gpu.replace_cuda_calls()
        devices = without_gpu.CudaAsCpu()
    train, options = job.load()

    def make_mesh() -> object:
        device = "cuda" if job.backend == "nccl" else "cpu"
        sizes = job.mesh.sizes
        return init_device_mesh(device, tuple(sizes.values()), mesh_dim_names=tuple(sizes))

    random.seed(job.seed)
    np.random.seed(job.seed)
    torch.manual_seed(job.seed)
    journal = Journal(job.folder, rank, job.mesh, partial=job.partial)
    recorder = TorchRecorder(journal, options, is_fake=job.backend == "fake")
    with devices, recorder.running():
        call_with_mesh(train, make_mesh)
    return Outcome(used_patterns=options.naming.used_patterns, precision=recorder.precision)
