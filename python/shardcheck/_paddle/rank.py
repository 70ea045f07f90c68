"""Making a fresh process one rank of a Paddle job on the CPU. See `RankModule`."""

from __future__ import annotations

import os
from contextlib import ExitStack

import numpy as np
import paddle
import paddle.distributed as dist
from paddle.base import core
from paddle.distributed import collective
from paddle.distributed.communication.group import Group, _add_new_group

from shardcheck._core.mesh import Mesh
from shardcheck._launch import loopback
from shardcheck._launch.job import Job
from shardcheck._paddle.adapter import PaddleAdapter
from shardcheck._record.adapter import Adapter


def rank_and_world_size() -> tuple[int, int]:
    return dist.get_rank(), dist.get_world_size()


def join_job(job: Job, rank: int, patches: ExitStack) -> None:
    world = job.mesh.rank_count
    # Only the first address is listened on; Paddle wants the others to count the ranks.
    endpoints = [f"{loopback.ADDRESS}:{job.port + offset}" for offset in range(world)]
    os.environ.update(
        PADDLE_TRAINER_ID=str(rank),
        PADDLE_TRAINERS_NUM=str(world),
        PADDLE_CURRENT_ENDPOINT=endpoints[rank],
        PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
        PADDLE_MASTER=endpoints[0],
        PADDLE_DISTRI_BACKEND="gloo",
        MASTER_ADDR=loopback.ADDRESS,
        MASTER_PORT=str(job.port),
        GLOO_SOCKET_IFNAME=loopback.interface(),
    )
    paddle.set_device("cpu")
    if world == 1:
        _make_group_of_one()
    else:
        dist.init_parallel_env()
    paddle.set_default_dtype(job.dtype)


def seed(number: int) -> None:
    paddle.seed(number)


def make_device_mesh(job: Job) -> object:
    ranks = np.arange(job.mesh.rank_count).reshape(list(job.mesh.sizes.values()))
    return dist.ProcessMesh(ranks, dim_names=list(job.mesh.sizes))


def make_adapter(mesh: Mesh, *, is_fake: bool) -> Adapter:
    if is_fake:
        raise ValueError("Paddle has no fake process group")
    return PaddleAdapter(mesh)


def _make_group_of_one() -> None:
    """`init_parallel_env` makes no group for one rank, and every call would then fail."""
    store = core.create_or_get_global_tcp_store()
    name = collective._default_group_name
    group = Group(0, 0, [0], pg=core.ProcessGroupGloo.create(store, 0, 1, 0), name=name)
    collective._set_default_backend("gloo")
    collective._set_default_store(store)
    collective._set_group_map_by_name(name, group)
    collective._set_group_map(0, group)
    collective._set_group_map_backend(group, "gloo")
    _add_new_group(group)
