"""Measures how shardcheck's cost grows, and its large cases: see docs/performance.md."""

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path

from measure import MIB, run
from targets import Targets, print_heading, print_row
from workload import FOLDER

SPECS = Path(__file__).parents[2] / "specs"
HANG = """
mesh: [dp: 512, tp: 8]
model:
  - y:
      local:
        - all: all_reduce(ones([4]), dp) if rank([dp, tp]) != 1234 else ones([4])
      reference: ones([4])
expect: {fails: {kind: hang}}
"""


class Bench:
    def __init__(self, program: str, repeats: int) -> None:
        self.program, self.repeats, self.targets = program, repeats, Targets()

    def cost(self, command: str, spec: Path, *settings: str) -> tuple[float, float]:
        """The median seconds and the peak MiB of a command that passes."""
        words = [self.program, command, str(spec), "--quiet", *(f"--set={one}" for one in settings)]
        runs = [run(words, timeout=300) for _ in range(self.repeats)]
        return statistics.median(one.seconds for one in runs), max(
            one.peak_bytes for one in runs
        ) / MIB

    def row(
        self, name: str, figures: tuple[float, float], most: tuple[float | None, float | None]
    ) -> None:
        pairs = zip(figures, most, strict=True)
        print_row(name, *(self.targets.cell(one, most=limit or math.inf) for one, limit in pairs))

    def growth(self) -> None:
        print_heading("ten times the", "time, times", "memory, times")
        llama = {"vars.batch": 2, "vars.depth": 2, "train.steps": 1}
        for name, workload, base, key, most in [
            ("batch", "llama", llama, "vars.batch", (12, 12)),
            ("layers", "llama", llama, "vars.depth", (12, 12)),
            ("training steps", "llama", llama | {"train.steps": 2}, "train.steps", (12, 1.1)),
            (
                "ranks, from 1,024",
                "wide1024",
                {"vars.batch": 2560, "mesh.dp": 128},
                "mesh.dp",
                (12, 12),
            ),
        ]:
            small, large = (
                self.cost(
                    "run", FOLDER / f"{workload}.yaml", *(f"{k}={v}" for k, v in sizes.items())
                )
                for sizes in (base, base | {key: 10 * base[key]})
            )
            self.row(name, (large[0] / small[0], large[1] / small[1]), most)

    def large_cases(self, hang: Path) -> None:
        print_heading("case", "seconds", "peak MiB")
        mesh = ("mesh=[dp: 16, pp: 4, cp: 2, tp: 4]", "vars.batch=32", "vars.seq=16", "expect=")
        self.row(
            "Paddle's embedding", self.cost("run", SPECS / "paddle/embedding.yaml"), (0.1, None)
        )
        self.row(
            "Paddle's cross entropy",
            self.cost("run", SPECS / "paddle/hybrid-vocab-ce.yaml"),
            (None, 6144),
        )
        self.row("all of `specs/bugs`", self.cost("run", SPECS / "bugs"), (2, None))
        self.row("a hang among 4,096 ranks", self.cost("plan", hang), (1, None))
        self.row(
            "a tiny Llama's values on 512 ranks",
            self.cost("run", SPECS / "models/llama-4d.yaml", *mesh),
            (5, None),
        )
        self.row(
            "the plan of Llama 3 405B on 16,384 ranks",
            self.cost("plan", SPECS / "llama3/405b.yaml"),
            (5, 1024),
        )
        tenfold = self.cost("plan", SPECS / "llama3/405b.yaml", "mesh.dp=1280", "vars.batch=20480")
        self.row("the same on 163,840 ranks", tenfold, (10, 2048))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shardcheck", metavar="PATH", default="build/shardcheck")
    parser.add_argument("--repeats", type=int, default=3)
    args, _ = parser.parse_known_args()  # The rest are for measure.py.
    bench = Bench(args.shardcheck, args.repeats)
    bench.growth()
    with tempfile.TemporaryDirectory() as folder:
        hang = Path(folder) / "hang.yaml"
        hang.write_text(HANG)
        bench.large_cases(hang)
    return 0 if bench.targets.all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
