"""Sending the files of libraries that open them in C++ or Rust through a view."""

from __future__ import annotations

import functools
import os
from typing import Any, Literal, NamedTuple

from shardcheck._launch.confinement.patching import wrap_on_import
from shardcheck._launch.confinement.python_files import LARGEST_COPY_ON_OPEN
from shardcheck._launch.confinement.view import View


class _Path(NamedTuple):
    """A function's argument that is a path, and what the function does there."""

    position: int
    keyword: str
    use: Literal["reads", "replaces", "changes", "maps"]  # A map writes if the next one says so.


_PATHS = {
    "torch": {
        "_C.PyTorchFileReader.__init__": _Path(1, "name", "reads"),
        "_C.PyTorchFileWriter.__init__": _Path(1, "name", "replaces"),
        "_C.import_ir_module": _Path(1, "filename", "reads"),
        "_C.ScriptModule.save": _Path(1, "filename", "replaces"),
        "_C._autograd._ProfilerResult.save": _Path(1, "path", "replaces"),
        "_C._distributed_c10d.FileStore.__init__": _Path(1, "file_name", "changes"),
        "UntypedStorage.from_file": _Path(0, "filename", "maps"),
        "from_file": _Path(0, "filename", "maps"),
    },
    "safetensors": {
        "safe_open": _Path(0, "filename", "reads"),
        "serialize_file": _Path(1, "filename", "replaces"),
    },
    "tokenizers": {
        "Tokenizer.from_file": _Path(0, "path", "reads"),
        "Tokenizer.save": _Path(1, "path", "replaces"),
    },
    "pyarrow": {"memory_map": _Path(0, "path", "maps")},
    "sqlite3": {"connect": _Path(0, "database", "changes")},
}


def redirect_libraries(view: View) -> None:
    for library, paths in _PATHS.items():
        wrappers = {name: functools.partial(_call, view, path) for name, path in paths.items()}
        wrap_on_import(library, wrappers)
    wrap_on_import("numpy", {"memmap.__new__": functools.partial(_memmap, view)})


def _call(view: View, path: _Path, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    arguments: dict[Any, Any] = dict(enumerate(args)) | kwargs
    key = path.position if path.position < len(args) else path.keyword
    given = arguments.get(key)
    # Else it is a stream, or one of SQLite's names that are no path.
    if isinstance(given, str | os.PathLike) and not str(given).startswith((":", "file:")):
        name = os.fspath(given)
        mode = arguments.get(path.position + 1, kwargs.get("shared", kwargs.get("mode")))
        if not name or path.use == "reads" or (path.use == "maps" and mode in (None, False, "r")):
            arguments[key] = view.to_read(name)
        else:
            arguments[key] = view.to_write(name, keeps_data=path.use != "replaces")
    positional = [arguments.pop(position) for position in range(len(args))]
    return function(*positional, **arguments)


def _memmap(view: View, new: Any, /, kind: type, filename: Any, *args: Any, **kwargs: Any) -> Any:
    """A large file is not copied for the default mode, which writes, so the array is read-only."""
    options = dict(zip(("dtype", "mode", "offset", "shape", "order"), args, strict=False)) | kwargs
    if (
        options.get("mode", "r+") not in ("r+", "readwrite")
        or not isinstance(filename, str | os.PathLike)
        or view.bytes_to_copy(os.fspath(filename)) <= LARGEST_COPY_ON_OPEN
    ):
        return new(kind, filename, *args, **kwargs)
    # With "r", a tensor that is made from the array would crash the process when it is written to.
    array = new(kind, filename, **options | {"mode": "c"})
    array.flags.writeable = False
    return array
