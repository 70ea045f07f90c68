"""Seeing that memory or disk is about to run out, while there is still time to stop."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from shardcheck._core.system import IS_LINUX

TOO_LARGE = "use smaller sizes or fewer ranks"

_MEMORY_RESERVE = 512 << 20
_DISK_RESERVE = 256 << 20
# By the version of cgroups: the limits, the usage, and the prefix of the totals in memory.stat.
_CGROUP_FILES = {
    1: (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
    2: (("memory.max", "memory.high"), "memory.current", ""),
}


class _Gauge:
    def __init__(self, measure: Callable[[], int], reserve: int) -> None:
        self._measure = measure
        self.at_start = self.left = measure()
        # A machine that is nearly full can still run a small job.
        self._reserve = min(reserve, self.at_start // 8)

    def is_running_out(self) -> bool:
        """Whether the reserve is reached, or will be used up by the next look at this pace."""
        before, self.left = self.left, self._measure()
        return self.left <= max(self._reserve, before - self.left)


class Resources:
    def __init__(self, folders: Iterable[Path]) -> None:
        self._memory = _Gauge(available_memory, _MEMORY_RESERVE)
        self._disks = {
            folder: _Gauge(lambda folder=folder: free_disk(folder), _DISK_RESERVE)  # type: ignore[misc]
            for folder in folders
        }

    def shortage(self, pids: Callable[[], Iterable[int]]) -> str | None:
        if self._memory.is_running_out():
            used = sum(map(_memory_of, pids()))
            return (
                f"the machine is running out of memory. The ranks hold {_size(used)}, and "
                f"{_size(self._memory.left)} is left: {TOO_LARGE}"
            )
        for folder, disk in self._disks.items():
            if disk.is_running_out():
                return (
                    f"the disk of {folder} is filling up. It had {_size(disk.at_start)} free, and "
                    f"has {_size(disk.left)}: {TOO_LARGE}, or fewer steps, or set TMPDIR to a "
                    "folder on a larger disk"
                )
        return None


def free_disk(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def available_memory(root: Path = Path("/")) -> int:
    """The bytes that can be had without swapping, and within the limit of each cgroup."""
    if not IS_LINUX:
        import psutil

        return int(psutil.virtual_memory().available)
    machine = _number(root / "proc/meminfo", "MemAvailable:") << 10
    return max(min([machine, *_room_in_cgroups(root)]), 0)


def _room_in_cgroups(root: Path) -> Iterator[int]:
    listed = root / "proc/self/cgroup"
    for line in listed.read_text().splitlines() if listed.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limits, usage, prefix = _CGROUP_FILES[1 if controllers else 2]
        # A container may see its own group at the top, so every level is tried.
        for group in (Path(path), *Path(path).parents):
            folder = root / "sys/fs/cgroup" / controllers / group.relative_to("/")
            for limit in limits:
                with contextlib.suppress(OSError, ValueError):  # No such group, or "max".
                    room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    cached = (f"{prefix}{kind}_file" for kind in ("active", "inactive"))
                    yield room + sum(_number(folder / "memory.stat", key) for key in cached)


def _memory_of(pid: int) -> int:
    """Forked ranks share pages, and each is charged its part of them."""
    if not IS_LINUX:
        import psutil

        try:
            return int(psutil.Process(pid).memory_info().rss)
        except psutil.Error:
            return 0
    try:
        return _number(Path(f"/proc/{pid}/smaps_rollup"), "Pss:") << 10
    except OSError:
        return 0


def _number(file: Path, key: str) -> int:
    found = re.search(rf"^{key}\s+(\d+)", file.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def _size(count: int) -> str:
    return f"{count / (1 << 30):.1f} GiB" if count >> 30 else f"{count >> 20} MiB"


def volunteer_for_the_oom_killer() -> None:
    """If memory goes too quickly to be seen, the kernel kills a rank and not the user's editor."""
    if IS_LINUX:
        with contextlib.suppress(OSError):
            Path(f"/proc/{os.getpid()}/oom_score_adj").write_text("1000")
