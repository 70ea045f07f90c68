"""Sending all that Python itself does with files through a view."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import io
import os
import stat
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

from shardcheck._core.system import IS_LINUX
from shardcheck._launch.confinement.patching import Wrapper, wrap
from shardcheck._launch.confinement.view import View, system

# Data is often opened with "r+" only to be read, which is NumPy's default for a memmap.
LARGEST_COPY_ON_OPEN = 256 << 20

_READERS = ("stat", "lstat", "access", "readlink", "statvfs", "pathconf", "getxattr", "listxattr")
_WRITERS = ("chmod", "chown", "lchown", "utime", "truncate", "setxattr", "removexattr")
_ON_THE_LINK = ("lstat", "readlink", "lchown")
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def redirect_python(view: View) -> None:
    files = _Files(view)
    wrappers: dict[str, Wrapper] = {
        **dict.fromkeys(_READERS, functools.partial(files.at, view.to_read)),
        **dict.fromkeys(_WRITERS, functools.partial(files.at, view.to_write)),
        **dict.fromkeys(("mkdir", "mkfifo", "mknod"), files.make),
        **dict.fromkeys(("unlink", "remove"), functools.partial(files.remove, view.unlink)),
        **dict.fromkeys(("rename", "replace"), functools.partial(files.move, view.rename)),
        "rmdir": functools.partial(files.remove, view.rmdir),
        "link": functools.partial(files.move, view.link),
        "symlink": files.symlink,
        "open": files.open_descriptor,
        "listdir": files.listdir,
        "scandir": files.scandir,
        "chdir": files.chdir,
        "getcwd": lambda _: view.current_folder(),
        "getcwdb": lambda _: os.fsencode(view.current_folder()),
    }
    wrap(os, wrappers)
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        able |= {getattr(os, function.__name__) for function in able}
    wrap(io, {"open": _open})
    io.FileIO = _FileIO  # type: ignore[misc]
    wrap(subprocess, {"Popen.__init__": files.start_process})


class _Files:
    """Each method is given the function of `os` that it stands for, and takes its arguments."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._opened: dict[tuple[int, str], str] = {}  # Paths, by descriptor and place.

    def at(self, locate: Any, function: Any, /, path: Any, *args: Any, **options: Any) -> Any:
        if isinstance(path, int):
            if locate == self._view.to_read:
                return function(path, *args, **options)
            path = self._path(path)  # Even a descriptor that only reads can change a file's mode.
        follow = options.get("follow_symlinks", function.__name__ not in _ON_THE_LINK)
        with _errors_of(path):
            place = locate(self._path(path, options.pop("dir_fd", None)), follow=follow)
            return function(_like(path, place), *args, **options)

    def make(self, function: Any, /, path: Any, *args: Any, **options: Any) -> None:
        with _errors_of(path):
            place = self._view.to_make(self._path(path, options.pop("dir_fd", None)))
            function(place, *args, **options)

    def symlink(
        self, function: Any, /, src: Any, dst: Any, *_: Any, dir_fd: int | None = None, **__: Any
    ) -> None:
        with _errors_of(src, dst):
            function(src, self._view.to_make(self._path(dst, dir_fd)))

    def remove(self, remove: Any, _: Any, /, path: Any, *, dir_fd: int | None = None) -> None:
        with _errors_of(path):
            remove(self._path(path, dir_fd))

    def move(self, move: Any, _: Any, /, src: Any, dst: Any, **options: Any) -> None:
        source = self._path(src, options.get("src_dir_fd"))
        with _errors_of(src, dst):
            move(source, self._path(dst, options.get("dst_dir_fd")))

    def open_descriptor(
        self, _: Any, /, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> int:
        name, view = self._path(path, dir_fd), self._view
        follow = not flags & os.O_NOFOLLOW
        with _errors_of(path):
            may_only_read = flags & (os.O_ACCMODE | os.O_TRUNC | os.O_APPEND) == os.O_RDWR
            if flags & os.O_CREAT and flags & os.O_EXCL:
                place = view.to_make(name)
            elif may_only_read and view.bytes_to_copy(name) > LARGEST_COPY_ON_OPEN:
                place, flags = view.to_read(name), flags & ~_WRITING_FLAGS
            elif flags & _WRITING_FLAGS:
                place = view.to_write(name, follow=follow, keeps_data=not flags & os.O_TRUNC)
            else:
                place = view.to_read(name, follow=follow)
            descriptor: int = system.open(place, flags, mode)
        if stat.S_ISDIR(system.fstat(descriptor).st_mode):
            self._opened[descriptor, os.path.normpath(place)] = os.path.join(os.getcwd(), name)
        return descriptor

    def listdir(self, function: Any, /, path: Any = None) -> Any:
        path = "." if path is None else path
        with _errors_of(path):
            return function(_like(path, self._view.to_read(self._path(path))))

    def scandir(self, function: Any, /, path: Any = None) -> _Scan:
        path = "." if path is None else path
        folder = _like(path, os.path.join(os.getcwd(), self._path(path)))
        shown = "" if isinstance(path, int) else os.fspath(path)
        return _Scan(self.listdir(function, path), folder, shown)

    def chdir(self, function: Any, /, path: Any) -> None:
        with _errors_of(path):
            function(self._view.to_enter(self._path(path)))

    def start_process(self, function: Any, /, *args: Any, **options: Any) -> None:
        if options.get("cwd"):
            options["cwd"] = self._view.to_enter(self._path(options["cwd"]))
        function(*args, **options)

    def _path(self, path: Any, folder: int | None = None) -> str:
        if isinstance(path, int):
            return self._path_of_descriptor(path)
        name = os.fsdecode(path)
        return name if folder is None else os.path.join(self._path(folder), name)

    def _path_of_descriptor(self, descriptor: int) -> str:
        link = f"/proc/self/fd/{descriptor}" if IS_LINUX else f"/dev/fd/{descriptor}"
        place = _place_of(descriptor, link)
        # The number may have been closed since, and given out again by other code.
        if known := self._opened.get((descriptor, place)):
            return known
        if not IS_LINUX and stat.S_ISDIR(system.fstat(descriptor).st_mode):
            return place  # On macOS, no path goes on through /dev/fd.
        return place if place.startswith("/") and not self._view.is_real(place) else link


def _place_of(descriptor: int, link: str) -> str:
    """It does not start with a slash if the descriptor is not a file's."""
    if not hasattr(fcntl, "F_GETPATH"):
        return str(system.readlink(link))
    try:
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    except OSError:
        return ""


def _like(path: Any, place: str) -> Any:
    """A function that is given bytes answers in bytes."""
    return os.fsencode(place) if isinstance(path, bytes) else place


@contextlib.contextmanager
def _errors_of(*paths: Any) -> Iterator[None]:
    """An error names the paths that the script gave."""
    try:
        yield
    except OSError as error:
        names = [path if isinstance(path, int) else os.fspath(path) for path in paths]
        error.filename = names[0]
        if len(names) > 1:
            error.filename2 = names[1]
        raise


def _open_in_view(path: Any, flags: int) -> int:
    return os.open(path, flags, 0o666)


def _open(function: Callable[..., Any], /, file: Any, *args: Any, **options: Any) -> Any:
    """With an opener, the file object keeps the name that the script gave."""
    if not isinstance(file, int) and len(args) < 7 and not options.get("opener"):
        options["opener"] = _open_in_view
    return function(file, *args, **options)


class _AnyFileIO(type):
    def __instancecheck__(cls, value: object) -> bool:
        return type.__instancecheck__(cls.__mro__[1] if cls is _FileIO else cls, value)


class _FileIO(io.FileIO, metaclass=_AnyFileIO):  # type: ignore[metaclass]
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None):
        super().__init__(file, mode, closefd, opener or _open_in_view)


class _DirEntry:
    """An `os.DirEntry`, for which a stand-in is the file itself."""

    def __init__(self, found: Any, folder: Any, shown: Any) -> None:
        self.name = found.name
        self.path = os.path.join(shown, found.name)
        self._found = found
        self._folder = folder

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(os.path.join(self._folder, self.name), follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        if self._found.is_symlink():
            return self._has_kind(stat.S_IFDIR, follow_symlinks)
        return bool(self._found.is_dir())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        if self._found.is_symlink():
            return self._has_kind(stat.S_IFREG, follow_symlinks)
        return bool(self._found.is_file())

    def is_symlink(self) -> bool:
        return self._found.is_symlink() and self._has_kind(stat.S_IFLNK, follow=False)

    def is_junction(self) -> bool:
        return False

    def _has_kind(self, kind: int, follow: bool) -> bool:
        try:
            return stat.S_IFMT(self.stat(follow_symlinks=follow).st_mode) == kind
        except FileNotFoundError:
            return False


class _Scan(contextlib.AbstractContextManager["_Scan"]):
    def __init__(self, found: Any, folder: Any, shown: Any) -> None:
        self._found = found
        self._paths = folder, shown
        self.close = found.close

    def __iter__(self) -> _Scan:
        return self

    def __next__(self) -> _DirEntry:
        return _DirEntry(next(self._found), *self._paths)

    def __exit__(self, *_: object) -> None:
        self.close()
