"""A check's temporary folder, which is removed however the check ends."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with _exiting_on_signals():
        folder = Path(tempfile.mkdtemp(prefix="shardcheck-"))
        try:
            yield folder
        finally:
            remove_folder(folder)


def remove_folder(folder: Path) -> None:
    """A script may have made folders read-only. Links lead to the user's, and are not followed."""
    for above, inner, _ in os.walk(folder):
        for path in (os.path.join(above, name) for name in inner):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """By default these end Python at once, with no cleaning up. A handler of the user's stays."""

    def leave(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    with contextlib.ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    handlers.callback(signal.signal, number, signal.signal(number, leave))
        yield
