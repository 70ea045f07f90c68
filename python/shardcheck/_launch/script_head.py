"""The imports of installed libraries with which a script begins, found without running it.

No code of the user's comes before them, so they can be run ahead of the script to the same effect.
"""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import re
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from shardcheck._launch.script import Script
from shardcheck._record.sites import is_users_file

_SETS_VARIABLE = re.compile(r"os\.environ(\['\w+'\] = '[^']*'|\.setdefault\('\w+', '[^']*'\))")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _End(Exception):
    """What comes next could change how a library loads, or cannot be known."""


class Head:
    """It follows the script into the user's own modules, for as long as those only define."""

    def __init__(self, script: Script) -> None:
        self.statements: list[str] = []
        self.packages: set[str] = set()  # Those that the statements import from.
        self._path = [script.folder, *sys.path]
        self._seen: set[str] = set()
        # Whatever is wrong with the code, the ranks will say so.
        errors = SyntaxError, ImportError, OSError, ValueError, RecursionError
        with contextlib.suppress(_End, *errors), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if script.is_module:
                self._read_main(script.target)
            else:
                self._read(script.target, package="")

    def _read_main(self, name: str) -> None:
        spec = self._find(name)
        if spec and spec.submodule_search_locations is not None:
            name = f"{name}.__main__"
            spec = self._find(name)
        if spec and spec.origin:
            if spec.parent:
                self._import(spec.parent, f"import {spec.parent}")
            self._read(spec.origin, spec.parent or "")

    def _read(self, file: str, package: str) -> None:
        for node in ast.parse(Path(file).read_bytes()).body:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._import(alias.name, f"import {alias.name}")
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                names = [alias.name for alias in node.names]
                self._import(module, f"from {module} import {', '.join(names)}", *names)
            elif not _only_defines(node):
                if not _SETS_VARIABLE.fullmatch(line := ast.unparse(node)):
                    raise _End
                self.statements.append(f"import os; {line}")

    def _import(self, module: str, statement: str, *names: str) -> None:
        top = module.partition(".")[0]
        spec = self._find(top)
        if not spec:
            raise _End
        places = spec.submodule_search_locations or (
            [str(spec.origin)] if spec.has_location else []
        )
        if not any(map(is_users_file, places)):
            self.statements.append(statement)
            self.packages.add(top)
            return
        parts = module.split(".")
        for name in (".".join(parts[: at + 1]) for at in range(len(parts))):
            if not self._follow(name):
                raise _End
        for name in names:
            self._follow(f"{module}.{name}")

    def _follow(self, name: str) -> bool:
        """Whether the user has such a module."""
        spec = self._find(name)
        if spec and spec.origin and name not in self._seen:
            self._seen.add(name)
            self._read(spec.origin, spec.parent or "")
        return spec is not None

    def _find(self, name: str) -> ModuleSpec | None:
        """Unlike Python, this imports no package to find a module in it."""
        parent, _, own = name.rpartition(".")
        if not parent:
            return PathFinder.find_spec(name, self._path) or importlib.util.find_spec(name)
        package = self._find(parent)
        spec = PathFinder.find_spec(
            own, list((package and package.submodule_search_locations) or [])
        )
        if spec:
            spec.name = name
            if (places := spec.submodule_search_locations) is not None:
                spec.submodule_search_locations = list(places)
        return spec


def _only_defines(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign) and all(isinstance(one, ast.Name) for one in node.targets):
        return not any(isinstance(part, ast.Call) for part in ast.walk(node.value))
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, _DEFINITIONS)
