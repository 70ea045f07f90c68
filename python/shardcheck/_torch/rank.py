"""Making a fresh process one rank of a PyTorch job. See `RankModule` for the contract."""

from __future__ import annotations

import datetime
import functools
import os
from contextlib import ExitStack

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, Store
from torch.distributed import device_mesh
from torch.distributed.device_mesh import init_device_mesh

from shardcheck._core.errors import Inconclusive
from shardcheck._core.mesh import Mesh
from shardcheck._launch import loopback
from shardcheck._launch.job import Job
from shardcheck._record.adapter import Adapter
from shardcheck._torch import gpu, made_up
from shardcheck._torch.adapter import TorchAdapter
from shardcheck._torch.fake_results import LoneStore
from shardcheck._torch.gpu.groups import Groups
from shardcheck._torch.gpu.patching import replace, returning
from shardcheck._torch.groups import watch_default_group

_GPUS_ON_A_NODE = 8


def rank_and_world_size() -> tuple[int, int]:
    if dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def join_job(job: Job, rank: int, patches: ExitStack) -> None:
    torch.set_num_threads(max(1, (os.cpu_count() or 1) // job.mesh.rank_count))
    world = job.mesh.rank_count
    on_node = min(world, _GPUS_ON_A_NODE) if job.is_fake else world
    _set_environment(job, rank, on_node)
    # The launcher gives up first, and can then say why.
    timeout = datetime.timedelta(seconds=2 * job.timeout)
    if job.backend == "nccl":
        _join_on_real_gpu(job, rank, timeout)
    else:
        gpu.install(job.gpu_count or on_node, patches)
        # Each rank that is forked from this process must open the store of its own run.
        store = functools.cache(lambda: _store(job))
        groups = Groups(
            rank=rank, world=world, carrier=job.backend, open_store=store, timeout=timeout
        )
        groups.install(patches)
        if job.is_fake:
            made_up.follow(job.scratch, rank, patches)
        if not job.is_script:
            dist.init_process_group(job.backend)
            # Seeing GPUs beside gloo, a mesh would make a second group of all ranks.
            replace(patches, device_mesh, get_backend=returning("nccl"))
    if not job.is_script:
        _keep_process_group(patches)
    watch_default_group(patches)
    if job.dtype:
        torch.set_default_dtype(getattr(torch, job.dtype))


def seed(number: int) -> None:
    torch.manual_seed(number)


def make_device_mesh(job: Job) -> object:
    device = "cuda" if job.backend == "nccl" else "cpu"
    sizes = job.mesh.sizes
    return init_device_mesh(device, tuple(sizes.values()), mesh_dim_names=tuple(sizes))


def make_adapter(mesh: Mesh, *, is_fake: bool) -> Adapter:
    return TorchAdapter(mesh, is_fake=is_fake)


def _set_environment(job: Job, rank: int, on_node: int) -> None:
    """All that torchrun tells a rank. Libraries take some of it as the sign of a launcher."""
    world = job.mesh.rank_count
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
    if job.is_script:
        os.environ.update(
            GROUP_RANK=str(rank // on_node),
            GROUP_WORLD_SIZE=str(-(-world // on_node)),
            ROLE_NAME="default",
            ROLE_RANK=str(rank),
            ROLE_WORLD_SIZE=str(world),
            TORCHELASTIC_RUN_ID="none",
            TORCHELASTIC_RESTART_COUNT="0",
            TORCHELASTIC_MAX_RESTARTS="0",
            TORCHELASTIC_USE_AGENT_STORE="False",
        )
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def _store(job: Job) -> Store:
    # With no count of its users, no rank removes the file as it leaves.
    return LoneStore() if job.is_fake else FileStore(str(job.run_folder / "store"), -1)


def _join_on_real_gpu(job: Job, rank: int, timeout: datetime.timedelta) -> None:
    world = job.mesh.rank_count
    if torch.cuda.device_count() < world:
        raise Inconclusive(f"NCCL needs {world} GPUs, and has {torch.cuda.device_count()}")
    torch.cuda.set_device(rank)
    torch.set_default_device(torch.device("cuda", rank))
    dist.init_process_group("nccl", rank=rank, world_size=world, store=_store(job), timeout=timeout)


def _keep_process_group(patches: ExitStack) -> None:
    """A function written for torchrun makes and destroys the default group itself."""
    replace(
        patches, dist, init_process_group=returning(None), destroy_process_group=returning(None)
    )
