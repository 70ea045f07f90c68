"""The `shardcheck` command: `verify` and `capture` start here, and all others are the program's."""

from __future__ import annotations

import os
import signal
import sys

from shardcheck._cli import capture, verify
from shardcheck._cli.status import refuse
from shardcheck._core.program import find_program, program_environment


def main() -> int:
    if sys.argv[1:2] == ["capture"]:
        return capture.main(sys.argv[2:])
    if sys.argv[1:2] == ["verify"]:
        return verify.main(sys.argv[2:])
    if sys.argv[1:] in (["-h"], ["--help"]):
        print("For PyTorch scripts, see: shardcheck verify --help, or capture --help\n", flush=True)
    # Python ignores it, and the program would inherit that, and complain of `| head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execve(find_program(), ["shardcheck", *sys.argv[1:]], program_environment())
    except OSError as error:
        return refuse(error)


if __name__ == "__main__":
    sys.exit(main())
