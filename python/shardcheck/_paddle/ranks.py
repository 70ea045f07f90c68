"""Making a fresh process one rank of a Paddle job on the CPU."""

from __future__ import annotations

import os
import random

import numpy as np
import paddle
import paddle.distributed as dist
from paddle.base import core
from paddle.distributed import collective
from paddle.distributed.communication.group import Group, _add_new_group

from shardcheck._journal import Journal
from shardcheck._launch import Job, Outcome, call_with_mesh, loopback_interface
from shardcheck._paddle.recorder import PaddleRecorder
from shardcheck._recorder import Options, Recorder


def position() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    return dist.get_rank(), dist.get_world_size()


def recorder_for(journal: Journal, options: Options) -> Recorder:
    return PaddleRecorder(journal, options)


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


def run_rank(job: Job, rank: int) -> Outcome:
    world = job.mesh.rank_count
    # Only the first address is listened on; Paddle wants the others to count the ranks.
    endpoints = [f"127.0.0.1:{job.port + offset}" for offset in range(world)]
    os.environ.update(
        PADDLE_TRAINER_ID=str(rank),
        PADDLE_TRAINERS_NUM=str(world),
        PADDLE_CURRENT_ENDPOINT=endpoints[rank],
        PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
        PADDLE_MASTER=endpoints[0],
        PADDLE_DISTRI_BACKEND="gloo",
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(job.port),
        GLOO_SOCKET_IFNAME=loopback_interface(),
    )
    paddle.set_device("cpu")
    if world == 1:
        _make_group_of_one()
    else:
        dist.init_parallel_env()
    paddle.set_default_dtype(job.dtype)
    train, options = job.load()

    def make_mesh() -> object:
        ranks = np.arange(world).reshape(list(job.mesh.sizes.values()))
        return dist.ProcessMesh(ranks, dim_names=list(job.mesh.sizes))

    random.seed(job.seed)
    np.random.seed(job.seed)
    paddle.seed(job.seed)
    recorder = PaddleRecorder(Journal(job.folder, rank, job.mesh), options)
    with recorder.running():
        call_with_mesh(train, make_mesh)
    return Outcome(used_patterns=options.naming.used_patterns, precision=recorder.precision)
