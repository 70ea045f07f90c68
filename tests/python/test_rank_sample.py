"""Which ranks `capture` runs in a large world. The ranks' records are written by hand."""

import json
import sys

import pytest

import shardcheck
from shardcheck._api.rank_sample import RankSample

WORLD = 1024


def sampled(folder, events_of, arguments=()):
    sample = RankSample(folder, WORLD, arguments)
    wave = sample.first
    while wave:
        for rank in wave:
            lines = (json.dumps(event) + "\n" for event in events_of(rank))
            (folder / f"rank-{rank}.jsonl").write_text("".join(lines))
        wave = sample.more()
    return sample


def call_among(ranks, **fields):
    name = f"from {ranks[0]} by {ranks[1] - ranks[0]}"
    return [
        {"event": "group", "name": name, "ranks": list(ranks)},
        {"event": "call", "group": name, "op": "all_reduce", **fields},
    ]


def test_each_pipeline_stage_has_ranks_that_share_each_of_its_groups(tmp_path):
    def groups_of(rank):  # pp=16, dp=8, tp=8
        stage, node = rank // 64 * 64, rank // 8 * 8
        return range(node, node + 8), range(stage + rank % 8, stage + 64, 8)

    def events_of(rank):
        return [one for group in groups_of(rank) for one in call_among(group, count=rank // 64)]

    ranks = sampled(tmp_path, events_of).ranks
    assert len(ranks) < WORLD / 3
    whole = {one // 64 for one in ranks if all(set(group) <= ranks for group in groups_of(one))}
    assert whole == set(range(16))


@pytest.mark.parametrize(
    ("test", "arguments", "runs_all"),
    [
        ("rank == 517", (), False),
        ("rank == args.skipped", ("--skipped=517",), False),
        ("rank == world // 2 + 5", (), True),
        ("dp_rank == 258", (), True),
        ("(rank + 507) % world == 0", (), True),
    ],
)
def test_a_rank_that_a_test_singles_out_is_run(tmp_path, test, arguments, runs_all):
    script = tmp_path / "train.py"
    script.write_text(f"if {test}:\n    skip()\nif rank == 0 and saves:\n    save()\n")

    def events_of(rank):
        tests = [{"event": "branch", "file": str(script), "line": line} for line in (1, 3)]
        return [*tests, *([tests[0] | {"arm": [2, 2]}] if rank == 517 else [])]

    sample = sampled(tmp_path, events_of, arguments)
    assert 517 in sample.ranks
    assert len(sample.ranks) == WORLD if runs_all else len(sample.ranks) < 40
    assert sample.one_sided_test == ((str(script), 1) if runs_all else None)


@pytest.mark.skipif(sys.platform != "linux", reason="without a fork server it takes minutes")
def test_capture_finds_the_one_rank_of_a_thousand_that_skips_a_call(cause):
    torch = pytest.importorskip("torch")

    def train():
        if torch.distributed.get_rank() != 701:
            torch.distributed.all_reduce(torch.ones(3))

    assert cause(shardcheck.capture, train, WORLD).ranks == [701]
