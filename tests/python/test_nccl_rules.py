"""Programs that gloo runs and NCCL does not, and PyTorch's own, which NCCL does run."""

import time
from functools import partial

import pytest

import shardcheck

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import init_process_group, pipelining

EAGER = {"device_id": torch.device("cuda", 0)}


def after_init(function, backend="nccl", **options):
    def train():
        init_process_group(backend, **options)
        function()

    return train


def ring_of_lone_transfers():
    rank, size = dist.get_rank(), dist.get_world_size()
    dist.barrier()
    send = dist.isend(torch.ones(4), (rank + 1) % size)
    dist.irecv(torch.ones(4), (rank - 1) % size).wait()
    send.wait()


def ring_of_batches_of_one():
    rank, size = dist.get_rank(), dist.get_world_size()
    works = []
    for call, by in ((dist.isend, 1), (dist.irecv, -1)):
        works += dist.batch_isend_irecv([dist.P2POp(call, torch.ones(4), (rank + by) % size)])
    for work in works:
        work.wait()


def lone_send_and_batched_receive():
    dist.barrier()
    if dist.get_rank() == 0:
        dist.send(torch.ones(4), 1)
    elif dist.get_rank() == 1:
        dist.batch_isend_irecv([dist.P2POp(dist.irecv, torch.ones(4), 0)])[0].wait()


def first_batch_of_two_members():
    if (rank := dist.get_rank()) < 2:
        call = dist.irecv if rank else dist.isend
        dist.batch_isend_irecv([dist.P2POp(call, torch.ones(4), 1 - rank)])[0].wait()


def groups_in_crossed_order():
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        dist.barrier(group)
    ordered = groups[::-1] if dist.get_rank() == 1 else groups
    for work in [dist.all_reduce(torch.ones(4), group=own, async_op=True) for own in ordered]:
        work.wait()


@pytest.mark.parametrize(
    ("program", "rule", "hangs_if_eager"),
    [
        (ring_of_lone_transfers, "first use blocks", True),
        (ring_of_batches_of_one, "one after another", True),
        (lone_send_and_batched_receive, "never meet", False),
        (first_batch_of_two_members, "first use blocks", False),
        (groups_in_crossed_order, "fit one order", True),
    ],
)
def test_a_hang_under_nccl_is_found_with_its_rule(cause, program, rule, hangs_if_eager):
    finding = cause(shardcheck.capture, program, 3)
    assert (finding.kind, finding.file) == ("hang", __file__)
    assert rule in finding.message
    if hangs_if_eager:
        assert cause(shardcheck.capture, after_init(program, **EAGER), 3).kind == "hang"
    else:
        shardcheck.capture(after_init(program, **EAGER), 3)


def test_code_that_asks_for_gloo_has_no_first_use():
    assert (
        "agree in 4 calls" in shardcheck.capture(after_init(ring_of_lone_transfers, "gloo"), 3).text
    )


def reduce_in_own_half(is_local=False):
    first = dist.get_rank() // 2 * 2
    half = dist.new_group([first, first + 1], use_local_synchronization=is_local)
    dist.all_reduce(torch.ones(4), group=half)


def test_a_group_that_only_its_members_make_needs_local_synchronization(cause):
    finding = cause(shardcheck.capture, reduce_in_own_half, 4)
    assert "new_group of ranks 2-3" in finding.message
    shardcheck.capture(partial(reduce_in_own_half, is_local=True), 4)


def reduce_together(tensors):
    with dist._coalescing_manager():
        for tensor in tensors[dist.get_rank()]:
            dist.all_reduce(tensor)


@pytest.mark.parametrize(
    ("other", "term"),
    [([torch.ones(6), torch.ones(2)], "count"), ([torch.ones(2), torch.ones(6).half()], "type")],
)
def test_the_tensors_of_a_coalesced_call_are_matched_one_by_one(cause, other, term):
    train = partial(reduce_together, [[torch.ones(2), torch.ones(6)], other])
    assert f"disagree in {term}" in cause(shardcheck.capture, train, 2).message


def test_a_premultiplied_sum_is_no_sum(cause):
    def train():
        op = dist._make_nccl_premul_sum(0.5) if dist.get_rank() else dist.ReduceOp.SUM
        dist.all_reduce(torch.ones(4), op)

    assert "disagree in op" in cause(shardcheck.capture, train, 2).message


def test_a_capture_with_no_call_is_inconclusive():
    with pytest.raises(shardcheck.Inconclusive, match="no rank makes a call"):
        shardcheck.capture(lambda: dist.new_group(), 2)


def run_schedule(name, stages_of_rank):
    rank, size = dist.get_rank(), dist.get_world_size()
    indices = [rank, 2 * size - 1 - rank if "ZBV" in name else size + rank][:stages_of_rank]
    stages = [
        pipelining.PipelineStage(
            nn.Linear(4, 4),
            index,
            size * stages_of_rank,
            torch.device("cpu"),
            torch.empty(1, 4, requires_grad=index > 0),
            torch.empty(1, 4, requires_grad=True),
        )
        for index in indices
    ]
    kind = pipelining.schedules.get_schedule_class(name)
    schedule = kind(stages if stages_of_rank > 1 else stages[0], 6, loss_fn=nn.functional.mse_loss)
    for _ in range(2):
        schedule.step(*([torch.ones(6, 4)] if rank == 0 else []), target=torch.ones(6, 4))


@pytest.mark.parametrize("options", [{}, EAGER], ids=["lazy", "eager"])
@pytest.mark.parametrize(
    ("name", "stages"), [("GPipe", 1), ("1F1B", 1), ("Interleaved1F1B", 2), ("ZBVZeroBubble", 2)]
)
def test_pytorchs_pipelines_pass(name, stages, options):
    train = after_init(partial(run_schedule, name, stages), **options)
    assert shardcheck.capture(train, 3).status == "pass"


def beside_a_model(function):
    def train():
        nn.Linear(2, 2)(torch.ones(2)).sum().backward()
        if dist.get_world_size() > 1:
            function()

    return train


def receive_instead_of_backward():
    loss = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))(torch.ones(2)).sum()
    loss.backward() if dist.get_rank() else dist.recv(torch.ones(1), 1)


def group_of_one_member_only():
    dist.barrier() if dist.get_rank() else dist.new_group()


def batch_of_unequal_sizes():
    peer = 1 - dist.get_rank()
    transfers = [(dist.irecv, 4), (dist.isend, 4000), (dist.isend, 4), (dist.irecv, 4)]
    ops = [dist.P2POp(call, torch.ones(count), peer) for call, count in transfers]
    for work in dist.batch_isend_irecv(ops):
        work.wait()


@pytest.mark.parametrize(
    ("program", "kind"),
    [
        (receive_instead_of_backward, "hang"),
        (group_of_one_member_only, "hang"),
        (groups_in_crossed_order, "hang"),
        (batch_of_unequal_sizes, "mismatch"),
        (lambda: dist.all_reduce(torch.ones(4 + 4000 * dist.get_rank())), "mismatch"),
    ],
)
def test_real_ranks_are_not_left_to_time_out_or_blamed_for_gloos_crash(cause, program, kind):
    timeout, began = 200, time.monotonic()
    assert cause(shardcheck.verify, beside_a_model(program), 2, timeout=timeout).kind == kind
    assert time.monotonic() - began < timeout
