"""A script as a function, which runs it as `torchrun` would."""

from __future__ import annotations

import functools
import multiprocessing
import os
import runpy
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@functools.cache  # A rank's server may have done it, and libraries may have built on that since.
def _prepare_imports(folder: str) -> None:
    sys.path.insert(0, folder)
    # A rank inherits the way in which it was started, but a script's workers expect Python's.
    multiprocessing.set_start_method(None, force=True)


@dataclass
class Script:
    """`target` is a path, or with `is_module` the name that `python -m` takes."""

    target: str
    arguments: Sequence[str] = ()
    is_module: bool = False

    @property
    def folder(self) -> str:
        """Where its own modules are found."""
        return os.getcwd() if self.is_module else str(Path(self.target).resolve().parent)

    def prepare_imports(self) -> None:
        _prepare_imports(self.folder)

    def __call__(self) -> None:
        sys.argv = [self.target, *self.arguments]
        self.prepare_imports()
        try:
            if self.is_module:
                runpy.run_module(self.target, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(self.target, run_name="__main__")
        except SystemExit as leaving:
            if leaving.code:
                raise

    def code(self) -> str:
        """Of a module, only its name."""
        return self.target if self.is_module else Path(self.target).read_text(errors="replace")

    def __str__(self) -> str:
        return self.target
