"""The `shardcheck` command: `capture` is handled here, and every other by the program."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

from shardcheck._api.capture import capture_report
from shardcheck._core.errors import Inconclusive
from shardcheck._core.mesh import Mesh
from shardcheck._core.program import find_program
from shardcheck._record.options import RecordOptions

_EXIT_STATUS = {"pass": 0, "fail": 1, "error": 2, "inconclusive": 3}


@dataclass
class _Script:
    """A script as a function, which runs it as `python PATH ARGUMENTS` would."""

    path: str
    arguments: list[str]

    def __call__(self) -> None:
        sys.argv = [self.path, *self.arguments]
        sys.path.insert(0, str(Path(self.path).resolve().parent))
        try:
            runpy.run_path(self.path, run_name="__main__")
        except SystemExit as leaving:
            if leaving.code:
                raise

    def __str__(self) -> str:
        return self.path


def _ranks(text: str) -> list[int]:
    spans = [[int(end) for end in span.split("-", 1)] for span in text.split(",")]
    return [rank for span in spans for rank in range(span[0], span[-1] + 1)]


def _setting(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def _refuse(error: Exception) -> int:
    print(f"shardcheck: error: {error}", file=sys.stderr)
    return _EXIT_STATUS["error"]


def _capture(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="shardcheck capture",
        description="Run a torchrun script as each rank on a fake process group, with no GPU, "
        "and find hangs and mismatched calls.",
    )
    add = parser.add_argument
    add("--world", type=int, required=True, metavar="N", help="the number of ranks of the job")
    add("--ranks", type=_ranks, metavar="LIST", help="only these, such as 0-3,8 (default: all)")
    add("--steps", type=int, default=3, metavar="N", help="optimizer steps; 0 for all (default: 3)")
    add("--against", metavar="PATH", help="a spec, or an earlier capture")
    add("--set", type=_setting, action="append", metavar="KEY=VALUE", help="a key of that spec")
    add("--out", metavar="DIR", help="keep the capture here")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for a rank that is idle")
    add("script")
    add("arguments", nargs=argparse.REMAINDER, help="for the script")
    given = parser.parse_args(arguments)
    if not Path(given.script).is_file():
        parser.error(f"there is no script {given.script}")
    if given.steps < 0:
        parser.error("--steps cannot be negative")
    try:
        report = capture_report(
            _Script(given.script, given.arguments),
            Mesh(given.world),
            RecordOptions(values=False, steps=given.steps or None, ends_script=True),
            ranks=given.ranks,
            against=given.against,
            settings=dict(given.set or []),
            out=given.out,
            timeout=given.timeout,
            inputs=[Path(given.script)],
        )
    except Inconclusive as reason:
        print(f"INCONCLUSIVE  {given.script}\n  {reason}")
        return _EXIT_STATUS["inconclusive"]
    except (RuntimeError, ValueError, OSError) as error:
        return _refuse(error)
    print(report, file=sys.stderr if report.status == "error" else sys.stdout)
    return _EXIT_STATUS[report.status]


def main() -> int:
    if sys.argv[1:2] == ["capture"]:
        return _capture(sys.argv[2:])
    if sys.argv[1:] in (["-h"], ["--help"]):
        print("For PyTorch scripts, see also: shardcheck capture --help\n", flush=True)
    try:
        os.execv(find_program(), ["shardcheck", *sys.argv[1:]])
    except OSError as error:
        return _refuse(error)


if __name__ == "__main__":
    sys.exit(main())
