"""Runs the peers and shardcheck as whole processes, on Linux: see docs/performance.md."""

import argparse
import contextlib
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from targets import Targets, print_heading, print_row
from workload import FOLDER, MAX_PROCESSES, MODEL_OF, Workload, load

HERE = Path(__file__).parent
MIB = 1 << 20
MEMORY_CAP = 11 << 30  # leaves room under 12 GiB for growth between samples
SAMPLE_SECONDS = 0.02

# At least so many times faster to a verdict; at most this share of the step and of the memory.
TARGETS = {
    "embedding": (20, math.inf, 0.2),
    "wide64": (20, math.inf, 0.2),
    "wide256": (20, math.inf, 0.2),
    "wide1024": (10, 0.3, 0.5),
    "vocab_ce": (4, 0.5, 0.4),
    "mlp": (1.7, 1.1, 0.8),
    "llama": (2.5, 1, 0.8),
}
MOST_TIMES_THE_LIMIT = {"llama": 1.25}
# These are also measured with default settings, against JAX in float32 and all peers in float64.
WITH_DEFAULTS = ("mlp", "llama")
LEAST_TIMES_JAX, LEAST_TIMES_FLOAT64_PEER = 1.3, 2.5
# A float64 product takes twice as long, and a float32 spec adds its mesh's step in float32.
LIMITS_WITH_DEFAULTS = {"float64": 2, "float32": 2.5}


class Failed(Exception):
    """A run gave no passing verdict; the message goes in the table."""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    stdout: str


@dataclass(frozen=True)
class Row:
    verdict_seconds: float
    step_seconds: float
    peak_bytes: int


def tree_bytes(pid: int) -> int:
    """Proportional set size of a process and its descendants, so a shared page counts once."""
    total = 0
    with contextlib.suppress(OSError):  # it may exit at any moment
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                total += int(line.split()[1]) * 1024
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(tree_bytes(int(child)) for child in children.read_text().split())
    return total


def exit_time(pid: int) -> float:
    """Blocks until a child exits, and leaves it to be reaped."""
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    return time.perf_counter()


def run(command: list[str], timeout: float, sample: bool = False) -> Run:
    """Runs a command to its exit. Sampling memory takes CPU time, so timed runs go without it."""
    with (
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as err,
        ThreadPoolExecutor(1) as waiter,
    ):
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=out, stderr=err, process_group=0)
        try:
            exited = waiter.submit(exit_time, process.pid)
            while not wait([exited], SAMPLE_SECONDS if sample else 1).done:
                if sample:
                    peak = max(peak, tree_bytes(process.pid))
                if peak > MEMORY_CAP:
                    raise Failed(f"over {MEMORY_CAP >> 30} GiB")
                if time.perf_counter() - start > timeout:
                    raise Failed(f"over {timeout:g} s")
            seconds = exited.result() - start
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # its own group, and it is not yet reaped
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode != 0:
            print(out.read()[-1000:], err.read()[-2000:], file=sys.stderr)
            raise Failed(f"exit {process.returncode}")
        return Run(seconds, max(peak, usage.ru_maxrss * 1024), out.read())


def median_seconds(command: list[str], repeats: int, timeout: float) -> float:
    return statistics.median(run(command, timeout).seconds for _ in range(repeats))


def measure_peer(command: list[str], repeats: int, timeout: float) -> Row:
    once = [*command, "--verdict-only"]
    peak = run(once, timeout, sample=True).peak_bytes  # also warms the file cache
    wall = median_seconds(once, repeats, timeout)
    line = run(command, 4 * timeout).stdout.splitlines()[-1]  # four steps in place of one
    return Row(wall, json.loads(line)["step_seconds"], peak)


def measure_shardcheck(path: str, name: str, repeats: int, timeout: float) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = [path, "run", str(FOLDER / f"{name}.yaml"), "--json", str(report)]
        peak = run(command, timeout, sample=True).peak_bytes
        walls, steps = [], []
        for _ in range(repeats):
            walls.append(run(command, timeout).seconds)
            steps.append(json.loads(report.read_text())["results"][0]["seconds"]["mesh"])
    return Row(statistics.median(walls), statistics.median(steps), peak)


def peers(work: Workload) -> dict[str, list[str]]:
    torch = [sys.executable, str(HERE / "peer_torch.py"), "--mode"]
    commands = {"torch local": [*torch, "local"]}
    if work.ranks <= MAX_PROCESSES:
        commands["torch gloo"] = [*torch, "gloo"]
    return commands | {"jax": [sys.executable, str(HERE / "peer_jax.py")]}


def step_flops(work: Workload) -> int:
    """Matmul FLOPs of one step. No plan here repeats a product, so the mesh does as many."""
    s = work.sizes
    if work.model == "mlp":  # two products forward, three backward: x needs no gradient
        return 5 * 2 * s["batch"] * s["hidden"] * s["ffn"]
    if work.model == "llama":  # causal attention counts as half of its two square products
        block = 4 * s["hidden"] + 3 * s["ffn"] + s["seq"]
        return 3 * 2 * s["batch"] * s["seq"] * s["hidden"] * (s["depth"] * block + s["vocab"])
    return 0


def bytes_touched(work: Workload) -> int:
    """One pass each to make the data, read it, write gradients and read them back to compare."""
    total = 0
    for name, spec in work.tensors.items():
        size = 4 * math.prod(spec.shape)
        on_mesh = size * work.ranks // math.prod(work.mesh[axis] for axis in spec.cuts)
        total += size + (size + on_mesh) * (3 if name in work.params else 1)
    return total


def limit_seconds(work: Workload, rates: dict[str, float]) -> float:
    return max(2 * step_flops(work) / rates["flops"], bytes_touched(work) / rates["bytes"])


def print_limits(names: list[str], rates: dict[str, float]) -> None:
    gflops, gbytes = rates["flops"] / 1e9, rates["bytes"] / 1e9
    print(f"Best sgemm {gflops:.0f} GFLOP/s, bandwidth {gbytes:.1f} GB/s,", end=" ")
    print(f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f}.\n")
    print("| workload | ranks | matmul GFLOP | MB touched | bound by | limit s |")
    print("| --- | --: | --: | --: | --- | --: |")
    for name in names:
        work = load(name)
        flops, size, limit = 2 * step_flops(work), bytes_touched(work), limit_seconds(work, rates)
        bound = "matmul" if limit == flops / rates["flops"] else "memory"
        amounts = f"{flops / 1e9:.2f} | {size / 1e6:.1f}"
        print(f"| {name} | {work.ranks} | {amounts} | {bound} | {limit:.3g} |")


def measure(name: str, args: argparse.Namespace, rates: dict[str, float]) -> dict[str, Row | str]:
    """Prints one workload's rows, and gives them by tool."""
    work = load(name)
    rows: dict[str, Row | str] = {}
    for tool, command in peers(work).items():
        try:
            rows[tool] = measure_peer([*command, name], args.repeats, args.timeout)
        except Failed as failure:
            rows[tool] = str(failure)
    passed = [row for row in rows.values() if isinstance(row, Row)]
    best_verdict = min((row.verdict_seconds for row in passed), default=math.nan)
    best_step = min((row.step_seconds for row in passed), default=math.nan)
    if args.shardcheck:
        try:
            rows["shardcheck"] = measure_shardcheck(
                args.shardcheck, name, args.repeats, args.timeout
            )
        except Failed as failure:
            rows["shardcheck"] = str(failure)
    for tool, row in rows.items():
        if isinstance(row, str):
            cells = [row, "", "", "", "", ""]
        else:
            cells = [
                f"{row.verdict_seconds:.3g}",
                f"{row.verdict_seconds / best_verdict:.3g}",
                f"{row.verdict_seconds / limit_seconds(work, rates):.1f}",
                f"{row.step_seconds:.3g}",
                f"{row.step_seconds / best_step:.3g}",
                f"{row.peak_bytes / MIB:.0f}",
            ]
        print("| " + " | ".join([name, tool, *cells]) + " |", flush=True)
    return rows


def print_targets(
    measured: dict[str, dict[str, Row | str]], rates: dict[str, float], targets: Targets
) -> None:
    """Prints our ratios to the best peer in each column."""
    print_heading("workload", "verdict, times faster", "mesh step", "peak memory", "x limit")
    for name, rows in measured.items():
        ours = rows["shardcheck"]
        others = [row for row in rows.values() if isinstance(row, Row) and row is not ours]
        if isinstance(ours, str) or not others:
            print_row(name, "not measured", "", "", "")
            targets.all_hold = False
            continue
        faster = min(row.verdict_seconds for row in others) / ours.verdict_seconds
        step = ours.step_seconds / min(row.step_seconds for row in others)
        memory = ours.peak_bytes / min(row.peak_bytes for row in others)
        over_limit = ours.verdict_seconds / limit_seconds(load(name), rates)
        print_row(
            name,
            targets.cell(faster, least=TARGETS[name][0]),
            targets.cell(step, most=TARGETS[name][1]),
            targets.cell(memory, most=TARGETS[name][2]),
            targets.cell(over_limit, most=MOST_TIMES_THE_LIMIT.get(name, math.inf)),
        )


def print_default_settings(
    measured: dict[str, dict[str, Row | str]],
    rates: dict[str, float],
    args: argparse.Namespace,
    targets: Targets,
) -> None:
    """The same workloads without their plain tolerance, as a user's spec would be."""
    print_heading(
        "default settings", "peer", "peer, s", "shardcheck, s", "times faster", "at the limit"
    )
    for name, rows in measured.items():
        ours = [args.shardcheck, "run", str(FOLDER / f"{name}.yaml"), "--set=expect="]
        if not isinstance(jax := rows["jax"], Row):
            continue
        is_held = name in WITH_DEFAULTS
        cases = [("float32", "jax", jax.verdict_seconds, LEAST_TIMES_JAX if is_held else -math.inf)]
        if is_held:
            wide = {
                tool: median_seconds(
                    [*command, name, "--float64", "--verdict-only"], args.repeats, 2 * args.timeout
                )
                for tool, command in peers(load(name)).items()
            }
            best = min(wide, key=wide.__getitem__)
            cases.append(("float64", best, wide[best], LEAST_TIMES_FLOAT64_PEER))
        for dtype, peer, theirs, least in cases:
            seconds = median_seconds([*ours, f"--set=dtype={dtype}"], args.repeats, args.timeout)
            faster = targets.cell(theirs / seconds, least=least)
            limit = LIMITS_WITH_DEFAULTS[dtype] * limit_seconds(load(name), rates)
            at_limit = f"{theirs / limit:.3g}" if is_held else ""
            print_row(f"{name}, {dtype}", peer, f"{theirs:.3g}", f"{seconds:.3g}", faster, at_limit)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shardcheck", metavar="PATH", help="a shardcheck binary to measure too")
    parser.add_argument("--only", metavar="NAME", action="append", choices=MODEL_OF)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs per row (default 3)")
    parser.add_argument(
        "--timeout", type=float, default=120, help="seconds to a verdict (default 120)"
    )
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if args.shardcheck:
        args.shardcheck = os.path.abspath(args.shardcheck)
        if not (os.path.isfile(args.shardcheck) and os.access(args.shardcheck, os.X_OK)):
            parser.error("--shardcheck is not an executable file")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that run() ends its child
    names = args.only or list(MODEL_OF)
    rates = json.loads(run([sys.executable, str(HERE / "limits.py")], 300).stdout)
    print_limits(names, rates)
    print()
    print("| workload | tool | verdict s | x best | x limit | step s | x best | peak MiB |")
    print("| --- | --- | --: | --: | --: | --: | --: | --: |", flush=True)
    rows = {name: measure(name, args, rates) for name in names}
    targets = Targets()
    if args.shardcheck:
        print_targets(rows, rates, targets)
        print_default_settings(rows, rates, args, targets)
    return 0 if targets.all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
