"""`shardcheck capture`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from shardcheck._api.capture import capture_report
from shardcheck._cli.status import EXIT_STATUS, refuse
from shardcheck._core.errors import Inconclusive
from shardcheck._core.mesh import Mesh
from shardcheck._launch.script import Script
from shardcheck._record.options import RecordOptions


def _ranks(text: str) -> list[int]:
    spans = [[int(end) for end in span.split("-", 1)] for span in text.split(",")]
    return [rank for span in spans for rank in range(span[0], span[-1] + 1)]


def _setting(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="shardcheck capture",
        description="Run a torchrun script as each rank on a fake process group, with no GPU, "
        "and find hangs and mismatched calls.",
    )
    add = parser.add_argument
    add("--world", type=int, required=True, metavar="N", help="the number of ranks of the job")
    which = "only these, such as 0-3,8 (default: all, or above 64 a sample)"
    add("--ranks", type=_ranks, metavar="LIST", help=which)
    add("--steps", type=int, default=3, metavar="N", help="optimizer steps; 0 for all (default: 3)")
    add("--against", metavar="PATH", help="a spec, or an earlier capture")
    add("--set", type=_setting, action="append", metavar="KEY=VALUE", help="a key of that spec")
    add("--out", metavar="DIR", help="keep the capture here")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for a rank that is idle")
    add("-m", "--module", action="store_true", help="the script is a module, as for python -m")
    add("script")
    add("arguments", nargs=argparse.REMAINDER, help="for the script")
    given = parser.parse_args(arguments)
    if not given.module and not Path(given.script).is_file():
        parser.error(f"there is no script {given.script}")
    if given.steps < 0:
        parser.error("--steps cannot be negative")
    try:
        report = capture_report(
            Script(given.script, given.arguments, given.module),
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
        return EXIT_STATUS["inconclusive"]
    except (RuntimeError, ValueError, OSError) as error:
        return refuse(error)
    print(report, file=sys.stderr if report.status == "error" else sys.stdout)
    return EXIT_STATUS[report.status]
