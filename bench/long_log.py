#!/usr/bin/env python3
"""Time `shardcheck trace` on a very long log, at whose end one rank runs out of memory.

The log is made up as it is read, and goes through a pipe. `grep` searches the same bytes for the
lines that a person would look for. Exits 1 if the wrong rank is blamed, if `trace` reads less than
200 MiB a second, or if it takes over 1 GiB.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

PER_HOST = 8
LEAST_RATE = 200 << 20
MOST_BYTES = 1 << 30
GREP = ["grep", "-c", "-F", "-e", "Traceback", "-e", "Error", "-e", "WARN", "-e", "timeout"]


def header(rank: int) -> str:
    return f"node-{rank // PER_HOST}:{4000 + rank}:{9000 + rank} [{rank % PER_HOST}] NCCL INFO"


def communicators(rank: int, ranks: int) -> list[tuple[str, int, int, int]]:
    """The address, id, member and size of the world's, the host's, and the one across hosts."""
    host, local = divmod(rank, PER_HOST)
    own = [(1, rank, ranks), (100 + host, local, PER_HOST), (2 + local, host, ranks // PER_HOST)]
    return [(hex(0x55D0_0000_0000 + rank * 4096 + i * 64), *one) for i, one in enumerate(own)]


def init_lines(rank: int, ranks: int) -> str:
    return "".join(
        f"{header(rank)} ncclCommInitRank comm {address} rank {member} nranks {size} cudaDev "
        f"{rank % PER_HOST} nvmlDev 0 busId 1000 commId {identity:#x} - Init COMPLETE\n"
        for address, identity, member, size in communicators(rank, ranks)
    )


def call_lines(rank: int, ranks: int) -> str:
    """One step of a rank, with `@` for its number."""
    return "".join(
        f"{header(rank)} {name}: opCount @ sendbuff 0x7f3a5c000000 recvbuff 0x7f3a5e000000 count "
        f"4194304 datatype 9 op 0 root 0 comm {address} [nranks={size}] stream {address}0\n"
        for name, (address, _, _, size) in zip(
            ["AllReduce", "AllGather", "ReduceScatter"], communicators(rank, ranks), strict=True
        )
    )


def progress_lines(rank: int, ranks: int) -> str:
    return (
        f"[default{rank % PER_HOST}]:[rank{rank}]: 2026-03-12 10:20:00,101 - root - INFO - step: @ "
        f" loss: 2.4817  grad_norm: 0.31  memory: 61.20GiB(77.36%)  tps: 5,911  of {ranks} ranks\n"
    )


def last_lines(rank: int, culprit: int) -> str:
    if rank == culprit:
        return (
            f"[rank{rank}]: Traceback (most recent call last):\n"
            f'[rank{rank}]:   File "train.py", line 61, in <module>\n'
            f"[rank{rank}]: torch.OutOfMemoryError: CUDA out of memory.\n"
        )
    return (
        f"[rank{rank}]:[E312 10:30:00.1 ProcessGroupNCCL.cpp:632] [Rank {rank}] Watchdog caught "
        "collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, "
        "Timeout(ms)=600000) ran for 600041 milliseconds before timing out.\n"
    )


def log(lines: Callable[[int, int], str], ranks: int, size: int, culprit: int) -> Iterator[bytes]:
    yield "".join(init_lines(rank, ranks) for rank in range(ranks)).encode()
    pieces = "".join(lines(rank, ranks) for rank in range(ranks)).encode().split(b"@")
    for step in range(size // sum(map(len, pieces)) + 1):
        yield f"{step:x}".encode().join(pieces)
    in_order = sorted(range(ranks), key=lambda rank: rank != culprit)
    yield "".join(last_lines(rank, culprit) for rank in in_order).encode()


@dataclass
class Run:
    output: bytes
    size: int
    wall: float
    processor: float
    peak: int


def feed(command: list[str], blocks: Iterator[bytes]) -> Run:
    started = time.monotonic()
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nowhere) as process:
        assert process.stdin and process.stdout
        size = sum(map(process.stdin.write, blocks))
        process.stdin.close()
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    wall = time.monotonic() - started
    return Run(output, size, wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shardcheck", default="build/shardcheck")
    parser.add_argument("--ranks", type=int, default=4096, help=f"a multiple of {PER_HOST}")
    parser.add_argument("--gib", type=float, default=10)
    args = parser.parse_args()
    if args.ranks < 2 * PER_HOST or args.ranks % PER_HOST:
        parser.error(f"--ranks must be a multiple of {PER_HOST} above it")
    culprit = args.ranks * 2 // 3
    holds = True
    for name, lines in {"NCCL's calls": call_lines, "progress lines": progress_lines}.items():
        ours, peer = (
            feed(command, log(lines, args.ranks, int(args.gib * (1 << 30)), culprit))
            for command in ([args.shardcheck, "trace", "-", "--json", "-"], GREP)
        )
        finding = json.loads(ours.output)["results"][0]["findings"][0]
        rate = ours.size / ours.wall
        print(
            f"{name}: {args.ranks} ranks, {ours.size >> 20} MiB: {ours.wall:.1f} s "
            f"({ours.processor:.1f} s of processor time), {rate / (1 << 20):.0f} MiB/s, "
            f"{ours.wall / peer.wall:.1f} times grep's time, {ours.peak >> 20} MiB; "
            f"{finding['cause']} of ranks {finding['ranks']}, planted on {culprit}"
        )
        holds &= finding["ranks"] == [culprit] and rate >= LEAST_RATE and ours.peak < MOST_BYTES
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
