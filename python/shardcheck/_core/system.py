"""Whether what only Linux has may be used, or else only what macOS has too."""

from __future__ import annotations

import os
import sys

# The variable lets the portable code be tested on Linux. Ranks and their children inherit it.
IS_LINUX = sys.platform == "linux" and not os.environ.get("SHARDCHECK_PORTABLE")
