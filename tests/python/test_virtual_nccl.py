"""Real ranks on the virtual GPU. Each function is a script that asserts what NCCL would give."""

import json
import os
import tempfile
import time

import pytest

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.checkpoint import load, save
from torch.distributed.fsdp import CPUOffloadPolicy, FullyShardedDataParallel, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, rand
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.experimental._attention import context_parallel_unshard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

from shardcheck._api.frameworks import TORCH
from shardcheck._core.mesh import Mesh
from shardcheck._launch.job import Job
from shardcheck._launch.pickling import pickled
from shardcheck._launch.processes import run_ranks
from shardcheck._record.options import RecordOptions


@pytest.fixture
def run(tmp_path):
    """Runs a script to its end, and gives the kinds of rank 0's calls."""

    def run_script(script, world, **options):
        job = Job(
            framework=TORCH,
            mesh=Mesh(world),
            backend="gloo",
            pickled_task=pickled((script, RecordOptions(values=False))),
            record=tmp_path / "record",
            scratch=tmp_path,
            timeout=60,
            is_script=True,
            **options,
        )
        stops = [one.stop for one in run_ranks(job, range(world)).values() if one.stop]
        assert not stops, stops[0].message
        events = map(json.loads, (job.record / "rank-0.jsonl").read_text().splitlines())
        return [event["op"] for event in events if event.get("event") == "call"]

    return run_script


def start():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl", device_id=torch.cuda.current_device())
    torch.manual_seed(0)
    return dist.get_rank()


def on_gpu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device="cuda")


def groups_come_and_go():
    rank = int(os.environ["RANK"])
    assert not dist.is_initialized() and dist.is_torchelastic_launched()
    for backend, method in [("nccl", "tcp://127.0.0.1:1"), ("cpu:gloo,cuda:nccl", "env://")]:
        dist.init_process_group(backend, method, rank=rank, world_size=2)
        assert (dist.get_backend(), dist.get_backend(dist.new_group(backend="gloo"))) == (
            backend,
            "gloo",
        )
        dist.barrier(device_ids=[rank])
        dist.destroy_process_group()
        assert not dist.is_initialized()
    mesh = dist.init_device_mesh("cuda", (2,))
    assert (mesh.device_type, torch.cuda.current_device()) == ("cuda", rank)
    total = on_gpu([rank + 1])
    dist.all_reduce(total, group=dist.split_group(split_ranks=[[0, 1]]))
    assert total.item() == 3


def test_the_group_exists_only_while_the_script_wants_it(run):
    assert run(groups_come_and_go, 2) == ["barrier", "barrier", "all_reduce"]


def test_one_rank_may_see_more_gpus(run):
    def count():
        assert (torch.cuda.device_count(), os.environ["WORLD_SIZE"]) == (4, "1")
        start()
        dist.barrier()

    assert run(count, 1, gpu_count=4) == ["barrier"]


def calls_that_gloo_lacks():
    rank = start()
    pieces = [on_gpu([0] * size) for size in (1, 0, 2)]
    dist.all_gather(pieces, on_gpu([[7], [], [8, 9]][rank]))
    assert torch.cat(pieces).tolist() == [7, 8, 9]

    own = on_gpu([0] * [1, 0, 2][rank])
    dist.reduce_scatter(own, pieces, dist._make_nccl_premul_sum(0.5))
    assert own.tolist() == [[10.5], [], [12, 13.5]][rank]

    whole = on_gpu([[0] * 6], torch.int16)
    dist.all_gather_into_tensor(whole, on_gpu([[rank], [-rank]], torch.int16))
    assert whole.tolist() == [[0, 0, 1, -1, 2, -2]]

    own = on_gpu([0, 0])
    work = dist.reduce_scatter_tensor(own, whole.float() * rank, dist.ReduceOp.AVG, async_op=True)
    assert work.get_future().wait()[0].tolist() == [rank, -rank]

    total = on_gpu([rank + 1])
    dist.reduce(total, 1)
    assert total.item() == [1, 6, 3][rank]

    received = [on_gpu([0] * rank) for _ in range(3)]
    dist.all_to_all(received, [on_gpu([rank] * size) for size in range(3)])
    assert [one.tolist() for one in received] == [[sender] * rank for sender in range(3)]

    rows = [on_gpu([[0]]) for _ in range(3)] if rank == 2 else None
    dist.gather(on_gpu([rank]), rows, 2)
    dist.scatter(total, rows and rows[::-1], 2)
    assert total.item() == 2 - rank


def test_calls_that_gloo_lacks_are_made_and_recorded_as_one(run):
    assert run(calls_that_gloo_lacks, 3) == [
        *["all_gather", "reduce_scatter"] * 2,
        *["reduce", "all_to_all", "gather", "scatter"],
    ]


def calls_in_stream_order():
    rank = start()
    part, whole, total = on_gpu([0]), on_gpu([0, 0]), on_gpu([1])
    dist.all_reduce(total, async_op=True)
    dist.reduce_scatter_tensor(part, on_gpu([1, 2]), async_op=True)
    dist.all_gather_into_tensor(whole, part)
    assert (total.item(), whole.tolist()) == (2, [2, 4])
    dist.all_reduce(total, async_op=True)
    torch.cuda.synchronize()
    assert total.item() == 4

    from_self, from_peer = on_gpu([0]), on_gpu([0])
    with dist._coalescing_manager(device=total.device):
        dist.irecv(from_self, rank)
        dist.isend(on_gpu([5]), rank)
        dist.irecv(from_peer, 1 - rank, tag=1)
        dist.isend(on_gpu([rank + 1]), 1 - rank, tag=2)
    assert (from_self.item(), from_peer.item()) == (5, 2 - rank)
    work = (dist.irecv if rank else dist.isend)(part, 1 - rank)
    while not work.is_completed():
        time.sleep(0.01)
    assert part.item() == 2


def test_calls_finish_as_on_nccls_streams(run):
    assert run(calls_in_stream_order, 2).count("send") == 3


def synchronized_batch_norm():
    rank = start()
    x, weights = torch.randn(2, 5, 3, 4, device="cuda", dtype=torch.float64)
    plain = nn.BatchNorm1d(3, device="cuda", dtype=torch.float64)
    nn.init.normal_(plain.weight)
    shared = nn.SyncBatchNorm(3, device="cuda", dtype=torch.float64)
    shared.load_state_dict(plain.state_dict())
    rows = [slice(0, 2), slice(2, 5)][rank]
    own = x[rows].clone().requires_grad_()
    want, got = plain(x.requires_grad_()), shared(own)
    (want * weights).sum().backward()
    (got * weights[rows]).sum().backward()
    for param in shared.parameters():
        dist.all_reduce(param.grad)
    assert_close((got, own.grad), (want[rows], x.grad[rows]))
    assert_close((shared.weight.grad, shared.bias.grad), (plain.weight.grad, plain.bias.grad))
    assert_close(shared.state_dict(), plain.state_dict())


def test_sync_batch_norm_equals_batch_norm_of_all_rows(run):
    assert run(synchronized_batch_norm, 2)[:2] == ["all_gather", "all_reduce"]


def with_hook(model):
    model = nn.parallel.DistributedDataParallel(model.cuda(), [dist.get_rank()])
    model.register_comm_hook(None, default_hooks.bf16_compress_hook)
    return model


def with_own_factor(model):
    fully_shard(model).set_gradient_divide_factor(2.0)
    return model


@pytest.mark.parametrize(
    ("wrap", "call"),
    [
        (with_hook, "all_reduce"),
        (
            lambda model: FullyShardedDataParallel(model.cuda(), sync_module_states=True),
            "broadcast",
        ),
        (with_own_factor, "reduce_scatter"),
        (lambda model: fully_shard(model, offload_policy=CPUOffloadPolicy()), "reduce_scatter"),
    ],
)
def test_data_parallelism_averages_the_gradients(run, wrap, call):
    def step():
        rank = start()
        model = nn.Linear(2, 2, bias=False)
        nn.init.zeros_(model.weight)
        model = wrap(model)
        model(torch.full((1, 2), 1.0 + 2 * rank)).sum().backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
        assert model(on_gpu([[1, 0]])).tolist() == [[-2, -2]]

    assert call in run(step, 2)


def distributed_tensors():
    start()
    mesh = dist.init_device_mesh("cuda", (2,))
    whole = torch.arange(8.0).view(2, 4)
    rows = distribute_tensor(whole, mesh, [Shard(0)], src_data_rank=None)
    columns = rows.redistribute(placements=[Shard(1)])
    assert columns.to_local().is_cuda and torch.equal(columns.full_tensor().cpu(), whole)
    assert torch.equal(rows, rows)
    drawn = rand(2, 4, device_mesh=mesh, placements=[Shard(0)]).full_tensor()
    assert not torch.equal(drawn[0], drawn[1])
    shared = nn.functional.dropout(rand(64, device_mesh=mesh, placements=[Replicate()])).to_local()
    total = shared.clone()
    dist.all_reduce(total)
    assert torch.equal(total, 2 * shared)
    with tempfile.TemporaryDirectory() as own:
        folders = [own]
        dist.broadcast_object_list(folders)
        save({"x": rows}, checkpoint_id=folders[0])
        load({"x": columns.zero_()}, checkpoint_id=folders[0])
        assert torch.equal(columns.full_tensor().cpu(), whole)


def test_dtensor_takes_its_path_for_gpus(run):
    assert run(distributed_tensors, 2)[0] == "all_to_all"


def sequence_parallelism():
    rank = start()
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 3)).cuda()
    x = torch.randn(2, 2, 3, device="cuda")
    (want,) = torch.autograd.grad(model(x).sum(), model[0].weight)
    plan = {
        "0": ColwiseParallel(input_layouts=Shard(0)),
        "2": RowwiseParallel(output_layouts=Shard(0)),
    }
    parallelize_module(model, dist.init_device_mesh("cuda", (2,)), plan)
    model(x[rank]).sum().backward()
    assert_close(model[0].weight.grad.full_tensor(), want)


def test_results_that_are_still_under_way_pass_through_backward(run):
    assert "reduce_scatter" in run(sequence_parallelism, 2)


def ring_attention():
    start()
    mesh = dist.init_device_mesh("cuda", (2,))
    query = torch.randn(1, 4, 8, 8, device="cuda", requires_grad=True)
    key, value = torch.randn(2, 1, 2, 8, 8, device="cuda")

    def attend(*inputs):
        output = nn.functional.scaled_dot_product_attention(
            *inputs, is_causal=True, enable_gqa=True
        )
        return [output.detach(), *torch.autograd.grad(output.square().sum(), inputs[0])]

    want = attend(query, key, value)
    pieces = [one.detach().clone() for one in (query, key, value)]
    with context_parallel(
        mesh, buffers=pieces, buffer_seq_dims=[2] * 3, no_restore_buffers={*pieces}
    ):
        got = attend(pieces[0].requires_grad_(), *pieces[1:])
    assert_close(context_parallel_unshard(mesh, got, [2, 2]), want)


def test_context_parallelism_runs_its_ring(run):
    assert "all_to_all" in run(ring_attention, 2)


def pipeline():
    rank = start()
    layers = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)).cuda()
    x, y = torch.randn(2, 4, 3, device="cuda")
    want = torch.autograd.grad(nn.functional.mse_loss(layers(x), y), layers[rank].weight)
    stage = PipelineStage(layers[rank], rank, 2, x.device)
    schedule = Schedule1F1B(stage, 2, nn.functional.mse_loss)
    schedule.step(target=y) if rank else schedule.step(x)
    assert_close(layers[rank].weight.grad, want[0])


def test_a_pipeline_gives_the_gradients_of_the_whole_model(run):
    assert "send" in run(pipeline, 2)
