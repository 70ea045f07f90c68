#!/usr/bin/env python3
"""Time `shardcheck trace` on the dumps of a large job in which one rank has stopped.

The dumps are made up, with the fields of PyTorch's own, and their buffers have wrapped.
Exits 1 if the wrong rank is blamed, or if it takes over 10 s or 1 GiB.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

TP = 8
MOST_SECONDS = 10
MOST_BYTES = 1 << 30
Json = dict[str, Any]
ENCODERS: dict[str, Callable[[Json], bytes]] = {
    "pickle": lambda dump: pickle.dumps(dump, protocol=2),
    "json": lambda dump: json.dumps(dump, separators=(",", ":")).encode(),
}


def entries_of_steps(count: int, with_frames: bool) -> list[Json]:
    """Steps of eight calls over tp, one over dp and one over the world, in groups yet unnamed."""
    entries = []
    sequences = [0, 0, 0]
    for number in range(count):
        group = {8: 2, 9: 0}.get(number % 10, 1)
        sequences[group] += 1
        sizes = [[4096, 128 * (1 + number % 10)]]
        entry: Json = {
            "record_id": number,
            "pg_id": group,
            "thread_name": "python",
            "thread_id": "140000000000000",
            "collective_seq_id": sequences[group],
            "p2p_seq_id": 0,
            "op_id": sequences[group],
            "profiling_name": "nccl:all_reduce",
            "time_created_ns": 1_700_000_000_000_000_000 + number * 1000,
            "input_sizes": sizes,
            "input_dtypes": ["BFloat16"],
            "output_sizes": [list(sizes[0])],
            "output_dtypes": ["BFloat16"],
            "state": "completed",
            "time_discovered_started_ns": 0,
            "time_discovered_completed_ns": 1_700_000_000_000_000_500 + number * 1000,
            "retired": True,
            "timeout_ms": 600_000,
            "is_p2p": False,
        }
        if with_frames:
            files = ["/env/torch/distributed/distributed_c10d.py"] * 2 + ["train.py"] * 2
            entry["frames"] = [{"name": "step", "filename": file, "line": 40} for file in files]
        entries.append(entry)
    return entries


def write_dumps(folder: Path, form: str, ranks: int, length: int, culprit: int) -> None:
    """The culprit stops before a step; its tp group waits for it, and the dp groups for those."""
    step_start = (length // 10 + 5) * 10
    entries = entries_of_steps(step_start + 10, with_frames=form == "pickle")
    for rank in range(ranks):
        first = rank - rank % TP
        groups = [
            ("0", "default_pg", range(ranks)),
            (str(1 + rank // TP), "mesh_tp", range(first, first + TP)),
            (str(1 + ranks + rank % TP), "mesh_dp", range(rank % TP, ranks, TP)),
        ]
        for entry in entries:
            entry["process_group"] = groups[entry["pg_id"]][:2]
        end = step_start + (0 if rank == culprit else 1 if culprit in groups[1][2] else 9)
        own = entries[end - length : end]
        if rank != culprit:
            own[-1] = own[-1] | {"state": "scheduled", "retired": False}
        config = {n: {"name": n, "desc": desc, "ranks": str(list(r))} for n, desc, r in groups}
        dump = {"version": "2.10", "pg_config": config, "entries": own}
        (folder / f"rank_{rank}").write_bytes(ENCODERS[form](dump))


def measure(program: str, folder: Path) -> tuple[Json, float, float, int]:
    """The first finding, the wall and processor seconds, and the peak resident bytes."""
    started = time.monotonic()
    command = [program, "trace", str(folder), "--json", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    wall = time.monotonic() - started
    finding = report["results"][0]["findings"][0]
    return finding, wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shardcheck", default="build/shardcheck")
    parser.add_argument("--ranks", type=int, default=1024, help=f"a multiple of {TP}")
    parser.add_argument("--entries", type=int, default=2000)
    args = parser.parse_args()
    if args.ranks < 2 * TP or args.ranks % TP or args.entries < 10:
        parser.error(f"--ranks must be a multiple of {TP} above it, and --entries at least 10")
    culprit = args.ranks * 2 // 3
    holds = True
    for form in ENCODERS:
        with tempfile.TemporaryDirectory() as scratch:
            write_dumps(Path(scratch), form, args.ranks, args.entries, culprit)
            size = sum(file.stat().st_size for file in Path(scratch).iterdir())
            finding, wall, processor, peak = measure(args.shardcheck, Path(scratch))
        print(
            f"{form}: {args.ranks} dumps of {args.entries} entries, {size >> 20} MiB: "
            f"{wall:.1f} s ({processor:.1f} s of processor time), {peak >> 20} MiB; "
            f"{finding['kind']} of ranks {finding['ranks']}, planted on {culprit}"
        )
        holds &= finding["ranks"] == [culprit] and wall < MOST_SECONDS and peak < MOST_BYTES
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
