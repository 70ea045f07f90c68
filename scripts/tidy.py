"""Runs clang-tidy on each batch of a unity build. Usage: tidy.py CLANG_TIDY BUILD_FOLDER

Checking file by file reads the same headers hundreds of times. But CMake's batches include their
sources, and several checks skip whatever is included. So each batch's sources are pasted into one
file here, and the lines of its findings are turned back into theirs.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Batch:
    sources: list[Path]
    flags: list[str]


def flags_for_clang(command: str) -> list[str]:
    """Without the compiler, the files, and what concerns GCC's precompiled header."""
    command = re.sub(r" -(o|c|include) (\"[^\"]*\"|\S+)| -fpch-preprocess", "", command)
    return [*shlex.split(command)[1:], "-Wno-error", "-fno-caret-diagnostics"]


def batches_of(build: Path) -> list[Batch]:
    """A backend whose tools are missing is not in the build, and so is not checked."""
    batches = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        sources = [Path(entry["file"])]
        if sources[0].parent.name == "Unity":
            sources = list(map(Path, re.findall(r'#include "(.*)"', sources[0].read_text())))
        if sources := [source for source in sources if build not in source.resolve().parents]:
            batches.append(Batch(sources, flags_for_clang(entry["command"])))
    return sorted(batches, key=lambda batch: -sum(path.stat().st_size for path in batch.sources))


def check(tidy: str, batch: Batch, pasted: Path) -> bool:
    lines = [
        (f"{source}:{number}:", line)
        for source in batch.sources
        for number, line in enumerate(source.read_text().splitlines(), 1)
    ]
    pasted.write_text("".join(f"{line}\n" for _, line in lines))
    command = [
        tidy,
        "--quiet",
        f"--config-file={ROOT}/.clang-tidy",
        str(pasted),
        "--",
        *batch.flags,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    place = re.escape(str(pasted)) + r":(\d+):"
    said = re.sub(place, lambda found: lines[int(found[1]) - 1][0], done.stdout + done.stderr)
    print(said, end="", flush=True)
    return done.returncode == 0


def main(tidy: str, build: Path) -> int:
    batches = batches_of(build)
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(
            pool.map(lambda i: check(tidy, batches[i], folder / f"{i}.cpp"), range(len(batches)))
        )
    files = len({source for batch in batches for source in batch.sources})
    print(f"clang-tidy: {sum(passed)} of {len(batches)} batches are clean, with {files} files")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]).resolve()))
