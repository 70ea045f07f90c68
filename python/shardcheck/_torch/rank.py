"""Making a fresh process one rank of a PyTorch job. See `RankModule` for the contract."""

from __future__ import annotations

import datetime
import os
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore
from torch.distributed import distributed_c10d
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

from shardcheck._core.errors import Inconclusive
from shardcheck._core.mesh import Mesh
from shardcheck._launch import loopback
from shardcheck._launch.job import Job
from shardcheck._record.adapter import Adapter
from shardcheck._torch.adapter import TorchAdapter
from shardcheck._torch.device import run_cuda_on_cpu

_GPUS_ON_A_NODE = 8


def rank_and_world_size() -> tuple[int, int]:
    if dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def join_job(job: Job, rank: int, patches: ExitStack) -> None:
    torch.set_num_threads(max(1, (os.cpu_count() or 1) // job.mesh.rank_count))
    _join_process_group(job, rank)
    _keep_process_group(job.backend, patches)
    if job.dtype:
        torch.set_default_dtype(getattr(torch, job.dtype))
    if job.backend != "nccl":
        run_cuda_on_cpu(patches)


def seed(number: int) -> None:
    torch.manual_seed(number)


def make_device_mesh(job: Job) -> object:
    device = "cuda" if job.backend == "nccl" else "cpu"
    sizes = job.mesh.sizes
    return init_device_mesh(device, tuple(sizes.values()), mesh_dim_names=tuple(sizes))


def make_adapter(mesh: Mesh, *, is_fake: bool) -> Adapter:
    return TorchAdapter(mesh, is_fake=is_fake)


def _join_process_group(job: Job, rank: int) -> None:
    world = job.mesh.rank_count
    on_node = min(world, _GPUS_ON_A_NODE) if job.is_fake else world
    os.environ.update(
        RANK=str(rank),
        WORLD_SIZE=str(world),
        LOCAL_RANK=str(rank % on_node),
        LOCAL_WORLD_SIZE=str(on_node),
        MASTER_ADDR=loopback.ADDRESS,
        MASTER_PORT=str(job.port),
        GLOO_SOCKET_IFNAME=loopback.interface(),
        NCCL_SOCKET_IFNAME=loopback.interface(),
    )
    if job.backend == "nccl":
        if torch.cuda.device_count() < world:
            raise Inconclusive(f"NCCL needs {world} GPUs, and has {torch.cuda.device_count()}")
        torch.cuda.set_device(rank)
        torch.set_default_device(torch.device("cuda", rank))
    store = FakeStore() if job.is_fake else FileStore(str(job.scratch / "store"), world)
    # The launcher gives up first, and can then say why.
    timeout = datetime.timedelta(seconds=2 * job.timeout)
    dist.init_process_group(job.backend, rank=rank, world_size=world, store=store, timeout=timeout)


def _keep_process_group(backend: str, patches: ExitStack) -> None:
    """Code written for torchrun makes and destroys the default group itself, on its own backend."""
    for module in (dist, distributed_c10d):
        for name in ("init_process_group", "destroy_process_group"):
            patches.enter_context(mock.patch.object(module, name, lambda *_, **__: None))
    if backend == "nccl":
        return
    make_group = distributed_c10d._new_process_group_helper

    def make_on_backend(size: int, rank: int, ranks: Any, _: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs["backend_options"] = None
        return make_group(size, rank, ranks, dist.Backend(backend), *args, **kwargs)

    patches.enter_context(
        mock.patch.object(distributed_c10d, "_new_process_group_helper", make_on_backend)
    )
