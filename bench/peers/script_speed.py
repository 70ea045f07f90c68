"""Measures `verify` and `capture` on the scripts in bench/scripts: see docs/performance.md."""

import argparse
import contextlib
import math
import os
import statistics
import sys
import tempfile
from itertools import dropwhile, zip_longest
from pathlib import Path

from measure import MIB, Failed, median_seconds, run
from targets import Targets, print_heading, print_row

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "bench/scripts"
TIMEOUT = 600
# torchrun's store listens on every interface.
ON_LOOPBACK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "-"]


def torchrun_seconds(script: str, repeats: int) -> float:
    """About one run in six aborts as it exits, in a race of gloo's threads, and is made again."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    command = [*ON_LOOPBACK, *launcher, "--nproc-per-node=4", str(SCRIPTS / script)]
    times = []
    for _ in range(repeats + 5):
        with contextlib.suppress(Failed):
            times.append(run(command, TIMEOUT).seconds)
        if len(times) == repeats:
            return statistics.median(times)
    raise Failed(f"torchrun keeps failing on {script}")


def ours(command: str, world: int, script: str, *options: str) -> list[str]:
    words = [command, f"--world={world}", *options, str(SCRIPTS / script)]
    return [sys.executable, "-m", "shardcheck", *words]


def peak_mib(command: list[str]) -> float:
    return run(command, TIMEOUT, sample=True).peak_bytes / MIB


def imports_of_further_combinations(script: str) -> int:
    """Python reports each import, with its time, in the output of the process that makes it.

    A run's output begins with that of the process from which it was forked.
    """
    with tempfile.TemporaryDirectory() as folder:
        sweep = ours("verify", 4, script, "--vary=--lr=0.1,0.01,0.001", f"--out={folder}")
        run(["env", "PYTHONPROFILEIMPORTTIME=1", *sweep], TIMEOUT)
        later = list(Path(folder).glob("*-[0-9]*/output-*.txt"))
        assert len(later) >= 2 * 4
        count = 0
        for file in later:
            first = Path(folder, file.parent.name.partition("-")[0], file.name)
            pairs = zip_longest(file.read_text().splitlines(), first.read_text().splitlines())
            own = dropwhile(lambda pair: pair[0] == pair[1], pairs)
            count += sum("import time:" in (line or "") for line, _ in own)
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shardcheck", metavar="PATH", default="build/shardcheck")
    parser.add_argument("--repeats", type=int, default=3)
    args, _ = parser.parse_known_args()  # The rest are for measure.py.
    os.environ.update(
        PYTHONPATH=str(ROOT / "python"),
        SHARDCHECK_PROGRAM=os.path.abspath(args.shardcheck),
        GLOO_SOCKET_IFNAME="lo",
    )
    targets = Targets()

    def seconds(command: list[str], repeats: int = args.repeats) -> float:
        return median_seconds(command, repeats, TIMEOUT)

    def row(name: str, figure: float, base: float, most: float) -> None:
        print_row(name, f"{figure:.4g}", f"{base:.4g}", targets.cell(figure / base, most=most))

    # These also warm the file cache.
    imports = {name: imports_of_further_combinations(name) for name in ("small.py", "hf_llama.py")}
    print_heading("scripts", "measured", "held against", "ratio")
    small = seconds(ours("verify", 4, "small.py"))
    row(
        "`verify` of small.py, s; torchrun", small, torchrun_seconds("small.py", args.repeats), 0.75
    )
    gpt = seconds(ours("verify", 4, "gpt.py"))
    row("`verify` of gpt.py, s; torchrun", gpt, torchrun_seconds("gpt.py", args.repeats), 4)
    large = ours("verify", 64, "small.py")
    row("`verify` of small.py on 64 ranks, s; on 4", seconds(large, 1), small, 20)
    row("the same, peak MiB; 4 GiB", peak_mib(large), 4096, 1)
    few, many = (seconds(ours("capture", world, "fsdp_tp.py"), 1) for world in (4, 1024))
    row("`capture` of fsdp_tp.py on 1,024 ranks, s; on 4", many, few, 10)
    short, long = ([*ours("verify", 4, "small.py", "--steps=0"), f"--steps={n}"] for n in (20, 200))
    row("`verify` of 200 steps of small.py, s; of 20", seconds(long, 1), seconds(short, 1), 12)
    row("the same, peak MiB", peak_mib(long), peak_mib(short), 1.2)
    once = ours("verify", 4, "hf_llama.py")
    sweep = seconds(ours("verify", 4, "hf_llama.py", "--vary=--lr=0.1,0.01,0.001"), 1)
    row("`verify` of hf_llama.py with three rates, s; with one", sweep, seconds(once, 1), math.inf)
    for name, count in imports.items():
        print_row(f"imports by further combinations of {name}", targets.cell(count, most=0), "", "")
    return 0 if targets.all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
