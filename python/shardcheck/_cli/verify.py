"""`shardcheck verify`."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from shardcheck._api.script_runs import ScriptCheck
from shardcheck._api.sweep import combinations
from shardcheck._api.verify_script import DEFAULT_STEPS, run_check
from shardcheck._cli.status import EXIT_STATUS, refuse
from shardcheck._core.errors import Inconclusive
from shardcheck._core.mesh import Mesh
from shardcheck._launch.script import Script

_REPORTS = ("json", "junit", "html")


def _mesh(text: str) -> dict[str, int]:
    return {name: int(size) for name, size in (axis.split("=") for axis in text.split(","))}


def _worlds(text: str) -> list[int]:
    return [int(size) for size in text.split(",")]


def _variation(text: str) -> tuple[str, list[object]]:
    flag, has_values, values = text.strip().partition("=")
    if not flag.strip("-"):
        raise ValueError(text)
    return flag, [one or None for one in values.split(",")] if has_values else [None, True]


def _parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    """In `--vary --tp=1,2`, a space keeps argparse from taking the value for an option."""
    before = ["", *arguments]
    given = parser.parse_args(
        [f" {word}" if before[at] == "--vary" else word for at, word in enumerate(arguments)]
    )
    given.arguments = arguments[len(arguments) - len(given.arguments) :]
    return given


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shardcheck verify",
        allow_abbrev=False,
        description="Run a torchrun script unchanged, on virtual GPUs, and find hangs, races, "
        "replicas that drift and gradients that are not one device's.",
        epilog="Example: shardcheck verify --world 4 train.py --batch-size 8",
    )
    add = parser.add_argument
    add(
        "--world",
        "--nproc-per-node",
        "--nproc_per_node",
        type=_worlds,
        metavar="N",
        help="ranks; 2,3,4 runs each",
    )
    add("--mesh", type=_mesh, metavar="dp=2,tp=2", help="names for the axes, in the report")
    add("--reference-args", type=shlex.split, metavar="TEXT", help="the arguments on one rank")
    add("--steps", type=int, default=DEFAULT_STEPS, metavar="N", help="0 for all (default: 20)")
    add("--allow", action="append", default=[], metavar="CAUSE", help="only warn of this cause")
    add("--strict", action="store_true", help="take warnings for findings")
    add("--out", metavar="DIR", help="keep the records, and the script's output, here")
    add("--against", metavar="DIR", help="also hold it against the run that --out has kept")
    add(
        "--vary",
        type=_variation,
        action="append",
        default=[],
        metavar="FLAG=A,B",
        help="run it with each value of its FLAG; with no values, without and with the flag",
    )
    add("--script-output", action="store_true", help="also print what the script prints")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for a rank that is idle")
    for name in _REPORTS:
        add(f"--{name}", metavar="FILE", help=f"also write a report in {name.upper()}")
    add("--github", action="store_true", help="print annotations for GitHub Actions")
    add("-q", "--quiet", action="store_true", help="print only what does not pass")
    add("--standalone", action="store_true", help="torchrun's flag; it changes nothing")
    add("-m", "--module", action="store_true", help="the script is a module, as for python -m")
    add("script")
    add("arguments", nargs=argparse.REMAINDER, help="for the script")
    return parser


def main(arguments: list[str]) -> int:
    parser = _parser()
    given = _parse(parser, arguments)
    if given.world is None and not given.mesh:
        parser.error("give the number of ranks with --world")
    if given.steps < 0 or not given.timeout > 0:
        parser.error("--steps cannot be negative, and --timeout must be positive")
    if "" in (given.out, given.against):
        parser.error("the folder of --out or --against is empty")
    if len(dict(given.vary)) < len(given.vary):
        parser.error("--vary is given one flag twice")
    flags = [f"--{name}={path}" for name in _REPORTS if (path := getattr(given, name)) is not None]
    if any(flag.endswith("=") for flag in flags):
        parser.error("the name of a report's file is empty")
    flags += [f"--{name}" for name in ("github", "quiet") if getattr(given, name)]
    on_one_rank = given.arguments if given.reference_args is None else given.reference_args
    try:
        meshes = [Mesh(one) for one in ([given.mesh] if given.mesh else given.world)]
        if given.mesh and given.world not in (None, [meshes[0].rank_count]):
            worlds = ",".join(map(str, given.world))
            parser.error(f"--mesh has {meshes[0].rank_count} ranks, and --world says {worlds}")
        script = Script(given.script, given.arguments, given.module)
        check = ScriptCheck(
            label=given.script,
            combinations=combinations(script, meshes, dict(given.vary)),
            reference=Script(given.script, on_one_rank, given.module),
            steps=given.steps or None,
            timeout=given.timeout,
            allow=given.allow,
            strict=given.strict,
            out=Path(given.out).absolute() if given.out else None,
            against=Path(given.against).absolute() if given.against else None,
            shows_output=given.script_output,
        )
        return run_check(check, flags)
    except Inconclusive as reason:
        print(f"INCONCLUSIVE  {given.script}\n  {reason}")
        return EXIT_STATUS["inconclusive"]
    except (ValueError, OSError) as error:
        return refuse(error)
    except KeyboardInterrupt:
        return 130
