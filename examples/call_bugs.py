"""Bugs of specs/bugs, in PyTorch, that capture alone finds. Each spec names its public report.

Each function takes `fixed`, and is named as its spec is.
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import DeviceMesh

import shardcheck


def both_peers_send_first(mesh: DeviceMesh, fixed: bool = False) -> None:
    peer = 1 - mesh.get_rank()
    own, theirs = torch.randn(4, 8), torch.empty(4, 8)
    if fixed and peer == 0:
        dist.recv(theirs, peer)
    dist.send(own, peer)
    if not (fixed and peer == 0):
        dist.recv(theirs, peer)


def ring_exchange_not_grouped(mesh: DeviceMesh, fixed: bool = False) -> None:
    after, before = ((mesh.get_rank() + by) % mesh.size() for by in (1, -1))
    own, theirs = torch.randn(4, 8), torch.empty(4, 8)
    if fixed:
        transfers = [dist.P2POp(dist.isend, own, after), dist.P2POp(dist.irecv, theirs, before)]
        works = dist.batch_isend_irecv(transfers)
    else:
        works = [w for w in (dist.isend(own, after), dist.irecv(theirs, before)) if w]
    for work in works:
        work.wait()


def metric_reduced_on_rank_zero_only(mesh: DeviceMesh, fixed: bool = False) -> None:
    accuracy = torch.rand(1)
    if fixed or mesh.get_rank() == 0:
        dist.all_reduce(accuracy)


def empty_shard_skips_metric_sync(mesh: DeviceMesh, fixed: bool = False) -> None:
    samples = torch.randn(3)[mesh.get_rank() :: mesh.size()]
    if fixed or len(samples) > 0:
        dist.all_reduce(samples.sum())


def groups_entered_in_opposite_order(mesh: DeviceMesh, fixed: bool = False) -> None:
    tokens, gradient = torch.randn(4, 8), torch.randn(8)
    reduces_first = not fixed and mesh.get_local_rank("dp") != mesh.get_local_rank("ep")
    if reduces_first:
        dist.all_reduce(gradient, group=mesh.get_group("dp"))
    dist.all_to_all_single(torch.empty_like(tokens), tokens, group=mesh.get_group("ep"))
    if not reduces_first:
        dist.all_reduce(gradient, group=mesh.get_group("dp"))


def idle_expert_rank_skips_backward_exchange(mesh: DeviceMesh, fixed: bool = False) -> None:
    embed, expert = nn.Linear(8, 8), nn.Linear(8, 8)
    # The router sends each rank's four tokens to the expert on rank 0.
    sent, received = [4, 0], [4, 4] if mesh.get_rank() == 0 else [0, 0]
    hidden = embed(torch.randn(4, 8))
    tokens = functional.all_to_all_single_autograd(hidden, received, sent, mesh)
    is_idle = not fixed and len(tokens) == 0
    outputs = torch.zeros(0, 8, requires_grad=True) if is_idle else expert(tokens)
    (hidden + functional.all_to_all_single_autograd(outputs, sent, received, mesh)).sum().backward()


def metric_type_differs_between_ranks(mesh: DeviceMesh, fixed: bool = False) -> None:
    seen = [] if mesh.get_rank() == 2 else [torch.rand((), dtype=torch.float64)]
    total = torch.as_tensor(sum(seen, 0.0), dtype=torch.float64 if fixed else None)
    dist.all_reduce(total)


MESHES = {
    both_peers_send_first: {"pp": 2},
    ring_exchange_not_grouped: {"cp": 2},
    metric_reduced_on_rank_zero_only: {"dp": 3},
    empty_shard_skips_metric_sync: {"dp": 4},
    groups_entered_in_opposite_order: {"dp": 2, "ep": 2},
    idle_expert_rank_skips_backward_exchange: {"ep": 2},
    metric_type_differs_between_ranks: {"dp": 3},
}

if __name__ == "__main__":
    for bug, shape in MESHES.items():
        try:
            shardcheck.capture(bug, shape)
        except shardcheck.CheckFailed as failure:
            print(failure, end="\n\n")
