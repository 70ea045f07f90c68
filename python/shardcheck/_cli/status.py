"""How a command ends."""

from __future__ import annotations

import sys

EXIT_STATUS = {"pass": 0, "fail": 1, "error": 2, "inconclusive": 3}


def refuse(error: Exception) -> int:
    print(f"shardcheck: error: {error}", file=sys.stderr)
    return EXIT_STATUS["error"]
