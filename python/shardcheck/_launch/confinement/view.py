"""The files as one run sees them: the user's, with that run's changes on top.

The first change to a file or folder of the user's makes a copy of it, which takes its place from
then on. A folder's copy holds only a link for each entry, called a stand-in. So deleting or
renaming moves a link, and no data is copied until it is written to.

All state is on disk, and a copy is published by one atomic call, so any number of processes share
a view with no lock.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import os
import posix
import shutil
import stat
import sysconfig
import types
import uuid
from collections.abc import Sequence
from typing import NamedTuple

# The functions of `os` as they are before they are redirected here.
system = types.SimpleNamespace(**vars(posix))

# It starts a path on the disk, as opposed to one in the view. The kernel reads it as "/".
_ON_DISK = "/././"
_OF_THE_KERNEL = ("/dev/", "/proc/", "/sys/")
_MOST_LINKS = 40


class _Entry(NamedTuple):
    path: str  # In the view, with no link in it.
    place: str  # On the disk: the user's file, even if it has been copied since, or the run's own.
    folder: str  # The place of the folder that holds it.

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


class View:
    """Each method takes a path in the view. Those that answer with one give a path on the disk."""

    def __init__(self, copies: str, real: Sequence[str]) -> None:
        """A path that starts with one of `real` is written for real, as `copies` must be."""
        self._copies = copies
        self._real = tuple(real)
        libraries = {sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}
        libraries |= set(map(os.path.realpath, libraries))
        self._libraries = tuple(f"{folder}/" for folder in libraries)
        self._note_on_libraries = f"{copies}/libraries-changed"

    def is_real(self, path: str) -> bool:
        path += "/"
        is_kernels = path.startswith(_OF_THE_KERNEL) and not path.startswith("/dev/shm/")
        return is_kernels or path.startswith(self._real)

    def to_read(self, path: str, *, follow: bool = True) -> str:
        if not path or path.startswith(_ON_DISK):
            return path
        # Imports ask about thousands of files, which hardly any script changes.
        is_library = path.startswith(self._libraries) and "/.." not in path
        if is_library and not system.access(self._note_on_libraries, os.F_OK):
            return path
        return _ON_DISK + self._current(self._find(path, follow).place)

    def to_write(self, path: str, *, follow: bool = True, keeps_data: bool = True) -> str:
        """Where a file is changed, or else is made."""
        entry = self._find(path, follow)
        place = self._current(entry.place)
        if self.is_real(place):
            return place
        mode = _mode(place)
        if not mode or stat.S_ISLNK(mode):
            return self._slot(entry)
        if stat.S_ISDIR(mode):
            return self._copy_folder(place)
        return self._copy_file(place, keeps_data) if stat.S_ISREG(mode) else place

    def to_make(self, path: str) -> str:
        """Where a folder, link or file that must be new is made."""
        entry = self._find(path, follow=False)
        if _mode(entry.place):
            raise _error(errno.EEXIST)
        return self._slot(entry)

    def bytes_to_copy(self, path: str) -> int:
        """What a write to part of this file would cost."""
        place = self._current(self._find(path, follow=True).place)
        is_free = self.is_real(place) or not stat.S_ISREG(_mode(place))
        return 0 if is_free else int(system.stat(place).st_size)

    def to_enter(self, path: str) -> str:
        """Where a process works whose current folder is `path`."""
        entry = self._find(path, follow=True)
        if entry.place != entry.path and _mode(entry.place):
            note = self._new_place()
            system.symlink(entry.path, note)
            system.replace(note, self._note_on(entry.place, "path"))
        return entry.place

    def current_folder(self) -> str:
        place = system.getcwd()
        return _link_target(self._note_on(place, "path")) or place

    def unlink(self, path: str) -> None:
        entry = self._existing(path)
        if stat.S_ISDIR(_mode(entry.place)):
            raise _error(errno.EISDIR)
        system.unlink(self._slot(entry))

    def rmdir(self, path: str) -> None:
        entry = self._existing(path)
        if not stat.S_ISDIR(_mode(entry.place)):
            raise _error(errno.ENOTDIR)
        if system.listdir(self._current(entry.place)):
            raise _error(errno.ENOTEMPTY)
        slot = self._slot(entry)
        (system.unlink if _link_target(slot) else system.rmdir)(slot)

    def rename(self, source: str, target: str) -> None:
        old, new = self._existing(source), self._find(target, follow=False)
        if old.path == new.path:
            return
        # The kernel takes a folder's stand-in for a link, and so cannot apply these rules.
        if stat.S_ISDIR(_mode(old.place)):
            if new.path.startswith(old.path + "/"):
                raise _error(errno.EINVAL)
            if _mode(new.place):
                self.rmdir(target)
        elif stat.S_ISDIR(_mode(new.place)):
            raise _error(errno.EISDIR)
        _move(self._slot(old), self._slot(new))

    def link(self, source: str, target: str) -> None:
        place = self._existing(source).place
        if self.is_real(place):
            system.link(place, self.to_make(target))
        else:
            system.symlink(_stand_in(place), self.to_make(target))

    def _find(self, path: str, follow: bool) -> _Entry:
        if not path:
            raise _error(errno.ENOENT)
        whole = path if path.startswith("/") else f"{self.current_folder()}/{path}"
        names = whole.rstrip("/").split("/")[::-1]
        trail = [_Entry("", "", "")]
        links = 0
        while names:
            name = names.pop()
            above = trail[-1]
            if name in ("", "."):
                continue
            if name == ".." and _is_folder(above.place):  # Else the kernel will refuse the path.
                del trail[max(len(trail) - 1, 1) :]
                continue
            here = f"{above.path}/{name}"
            if here == "/proc":  # Only the kernel can follow its links.
                here = "/".join([here, *names[::-1]])
                return _Entry(here, here, os.path.dirname(here))
            place = here if self.is_real(here) else f"{self._current(above.place)}/{name}"
            target = _link_target(place)
            if target.startswith(_ON_DISK):
                place = target.removeprefix(_ON_DISK)
            elif target and (follow or names):
                if (links := links + 1) > _MOST_LINKS:
                    raise _error(errno.ELOOP)
                names += target.split("/")[::-1]
                if target.startswith("/"):
                    del trail[1:]
                continue
            trail.append(_Entry(here, place, above.place))
        return trail[-1] if len(trail) > 1 else _Entry("/", "/.", "")

    def _existing(self, path: str) -> _Entry:
        entry = self._find(path, follow=False)
        system.lstat(entry.place)
        return entry

    def _current(self, place: str) -> str:
        place = "" if place == "/." else place
        return _link_target(self._note_on(place, "copy")) or place

    def _slot(self, entry: _Entry) -> str:
        """The entry's name in a folder that is the run's to change."""
        if self.is_real(entry.path):
            return entry.path
        folder = self._current(entry.folder)
        return f"{folder if self.is_real(folder) else self._copy_folder(folder)}/{entry.name}"

    def _copy_folder(self, place: str) -> str:
        names = system.listdir(place or "/")
        copy = self._new_place()
        system.mkdir(copy)
        for name in names:
            system.symlink(_stand_in(f"{place}/{name}"), f"{copy}/{name}")
        return self._publish(place, copy)

    def _copy_file(self, place: str, keeps_data: bool) -> str:
        # Some libraries go by a file's name, and some write another beside it.
        folder = self._new_place()
        system.mkdir(folder)
        copy = f"{folder}/{os.path.basename(place)}"
        facts = system.stat(place)
        _write_copy(place if keeps_data else os.devnull, copy, stat.S_IMODE(facts.st_mode))
        system.utime(copy, ns=(facts.st_atime_ns, facts.st_mtime_ns))
        return self._publish(place, copy)

    def _publish(self, place: str, copy: str) -> str:
        """If several processes copy one thing at once, all use the first one's copy."""
        if f"{place}/".startswith(self._libraries):
            os.close(system.open(self._note_on_libraries, os.O_WRONLY | os.O_CREAT))
        with contextlib.suppress(FileExistsError):
            system.symlink(copy, self._note_on(place, "copy"))
        return self._current(place)

    def _note_on(self, place: str, what: str) -> str:
        return f"{self._copies}/{_digest(place)}.{what}"

    def _new_place(self) -> str:
        return f"{self._copies}/{uuid.uuid4().hex}"


@functools.lru_cache(maxsize=4096)
def _digest(place: str) -> str:
    return hashlib.sha256(os.fsencode(place)).hexdigest()


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _mode(place: str) -> int:
    """The kind and permissions of what is there, or 0 if nothing is."""
    try:
        return int(system.lstat(place).st_mode)
    except FileNotFoundError:
        return 0


def _is_folder(place: str) -> bool:
    return bool(system.access(f"{place}/.", os.F_OK))


def _link_target(place: str) -> str:
    try:
        return str(system.readlink(place))
    except OSError:
        return ""


def _stand_in(place: str) -> str:
    """A link of the user's is copied as it is, so that it is followed within the view."""
    return _link_target(place) or _ON_DISK + place


def _write_copy(source: str, target: str, mode: int) -> None:
    with contextlib.ExitStack() as files:
        old = system.open(source, os.O_RDONLY)
        files.callback(os.close, old)
        new = system.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
        files.callback(os.close, new)
        with open(old, "rb", closefd=False) as reader, open(new, "wb", closefd=False) as writer:
            shutil.copyfileobj(reader, writer)


def _move(source: str, target: str) -> None:
    """Rename, even between two disks, or where Landlock's first version refuses to."""
    try:
        system.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        mode = _mode(source)
        if stat.S_ISDIR(mode):
            system.mkdir(target)
            for name in system.listdir(source):
                _move(f"{source}/{name}", f"{target}/{name}")
            system.rmdir(source)
            return
        beside = f"{os.path.dirname(target)}/{uuid.uuid4().hex}"
        if stat.S_ISLNK(mode):
            system.symlink(_link_target(source), beside)
        else:
            _write_copy(source, beside, stat.S_IMODE(mode))
        system.replace(beside, target)
        system.unlink(source)
