"""Calls that are easy to miss or to misread: in threads, in batches, or with sides that differ."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import shardcheck

pytest.importorskip("torch")

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.testing._internal.distributed.fake_pg import FakeStore


def in_thread(call):
    thread = threading.Thread(target=call)
    thread.start()
    thread.join()


def in_pool(call):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call).result()


@pytest.mark.parametrize("run", [in_thread, in_pool])
def test_a_call_from_a_joined_thread_is_matched(cause, run):
    def train(callers=(0, 1), extra=0):
        dist.all_reduce(torch.ones(4))
        if dist.get_rank() in callers:
            values = torch.ones(2 + extra * dist.get_rank())
            run(lambda: functional.all_reduce(values, "sum", dist.group.WORLD).wait())
        dist.barrier()

    assert "agree in 3 calls" in shardcheck.capture(train, 2).text
    assert cause(shardcheck.capture, partial(train, callers=[0]), 2).kind == "mismatch"
    assert "in count" in cause(shardcheck.capture, partial(train, extra=1), 2).message


def test_a_call_of_a_thread_that_outlasts_the_function_is_seen(cause):
    def train():
        dist.barrier()
        if dist.get_rank() == 0:
            threading.Timer(0.2, dist.barrier).start()

    assert cause(shardcheck.capture, train, 2).kind == "hang"


@pytest.mark.parametrize("check", [shardcheck.capture, shardcheck.verify])
def test_calls_whose_order_depends_on_timing_are_inconclusive(check):
    def train():
        side = dist.new_group()
        thread = threading.Timer(0.1 * dist.get_rank(), lambda: dist.barrier(side))
        thread.start()
        dist.barrier()
        thread.join()

    with pytest.raises(shardcheck.Inconclusive, match="a call of another thread"):
        check(train, 2)


def test_a_thread_that_is_older_than_the_recording_is_seen(tmp_path):
    dist.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(int).result()
            with pytest.warns(RuntimeWarning, match="another thread"):  # noqa: SIM117
                with shardcheck.recording(tmp_path):
                    dist.all_reduce(torch.ones(2))
                    pool.submit(dist.all_reduce, torch.ones(2)).result()
    finally:
        dist.destroy_process_group()
    assert shardcheck.compare(tmp_path, tmp_path).status == "inconclusive"


def parts(*lengths):
    return [torch.ones(length) for length in lengths]


def on_root(tensors):
    return tensors if dist.get_rank() == 0 else None


SIDES = {
    "all_gather": lambda n: dist.all_gather(parts(3, 3), torch.ones(n)),
    "all_gather of a tensor": lambda n: dist.all_gather_into_tensor(torch.ones(6), torch.ones(n)),
    "reduce_scatter": lambda n: dist.reduce_scatter(torch.ones(n), parts(3, 3)),
    "reduce_scatter of a tensor": lambda n: dist.reduce_scatter_tensor(*parts(n, 6)),
    "gather": lambda n: dist.gather(torch.ones(3), on_root(parts(3, n)), 0),
    "scatter": lambda n: dist.scatter(torch.ones(3), on_root(parts(3, n)), 0),
    "all_to_all": lambda n: dist.all_to_all_single(*parts(n + 3, 6), [3, 3], [3, 3]),
}


@pytest.mark.parametrize("name", SIDES)
def test_a_call_whose_two_sides_differ_raises_as_on_a_real_backend(name):
    with pytest.raises(shardcheck.RankError, match=f"RuntimeError: {name.split()[0]}: "):
        shardcheck.capture(partial(SIDES[name], 4), 2)


def test_calls_whose_sides_fit_pass_even_with_unequal_parts():
    def train():
        for call in SIDES.values():
            call(3)
        dist.all_gather(parts(2, 3), torch.ones(2 + dist.get_rank()))

    assert "agree in 8 calls" in shardcheck.capture(train, 2).text


def exchange(device="cpu", is_async=True, managers=1):
    peer, device = 1 - dist.get_rank(), device and torch.device(device)
    dist.barrier()
    transfers = [dist.isend, dist.irecv]
    works = []
    for own in [transfers] if managers == 1 else [transfers[:1], transfers[1:]]:
        with dist._coalescing_manager(device=device, async_ops=is_async) as batch:
            works += [transfer(torch.ones(8), peer) for transfer in own]
        batch.wait()
    for work in [] if device else works:
        work.wait()


@pytest.mark.parametrize("is_async", [True, False])
def test_transfers_under_a_coalescing_manager_are_one_batch(is_async, tmp_path):
    shardcheck.capture(partial(exchange, is_async=is_async), 2, out=tmp_path)
    events = (tmp_path / "rank-0.jsonl").read_text()
    assert (events.count('"begin_batch"'), events.count('"wait"')) == (1, 2)


@pytest.mark.parametrize("options", [{"managers": 2}, {"device": None}])
def test_two_managers_or_one_without_a_device_do_not_start_transfers_together(cause, options):
    assert cause(shardcheck.capture, partial(exchange, **options), 2).kind == "hang"
