"""Stopping a script at a process that would start ranks, or change the user's files."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from shardcheck._launch.confinement.patching import wrap, wrap_on_import
from shardcheck._launch.endings import DENIED, NOT_KEPT_APART

Refuse = Callable[[str], NoReturn]

_LAUNCHER = re.compile(
    r"(\S*/)?(torchrun|deepspeed|mpirun|mpiexec|srun|horovodrun|accelerate launch|fabric run) "
    r"|.*-m (torch\.distributed\.(run|launch)|accelerate\.commands\.launch) "
)
# Scripts and their libraries ask these about the machine and the commit.
_ONLY_READS = re.compile(
    r"(\S*/)?(cat|date|df|du|echo|file|free|grep|head|hostname|ldconfig -p|ls|lscpu|nproc|"
    r"nvidia-smi|pwd|sleep|tail|true|uname|wc|which|whoami|\S+ --version|"
    r"git (describe|diff|log|rev-parse|show|status|version)) "
)


def refuse_launchers(refuse: Refuse) -> None:
    def check(commands: Sequence[str]) -> None:
        for command in commands:
            if _LAUNCHER.match(command) and not command.endswith("--version "):
                refuse(_starts_ranks(f"`{command.strip()}`"))

    _before_each_program(check)
    spawn = dict.fromkeys(
        ("spawn", "start_processes"), lambda *_, **__: refuse(_starts_ranks("`mp.spawn`"))
    )
    wrap_on_import("torch.multiprocessing", spawn)


def refuse_process_groups(refuse: Refuse) -> None:
    """For a process that a rank has started, which would become a rank by making one."""

    def make_group(*_: Any, **__: Any) -> None:
        refuse(_starts_ranks("a process that calls `init_process_group`"))

    name = "torch.distributed.distributed_c10d"
    if module := sys.modules.get(name):
        # A fork is to be quick, so this is one name, which every way to make a group looks up.
        vars(module)["_new_process_group_helper"] = make_group
    else:
        wrap_on_import(name, {"init_process_group": make_group})


def refuse_unknown_programs(refuse: Refuse) -> None:
    """Without Landlock, nothing holds a program that is not this Python to the view."""

    def check(commands: Sequence[str]) -> None:
        for command in commands:
            if not _ONLY_READS.match(command) and not command.startswith(f"{sys.executable} "):
                refuse(
                    f"the script runs `{command.strip()}`, and this system has no Landlock to keep "
                    "that from changing your files. Run it before the check, or do it in Python"
                )

    _before_each_program(check)


def report_denied_writes(refuse: Refuse, output: Path) -> None:
    """Scripts seldom look at how `mkdir` or `rm` has ended, and would go on as if it had worked."""

    def run(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        start = output.stat().st_size
        result = function(*args, **kwargs)
        if getattr(result, "returncode", result):
            with output.open("rb") as file:
                file.seek(start)
                said = file.read().decode(errors="replace") + str(getattr(result, "stderr", ""))
            if DENIED.search(said):
                command = args[0] if args else kwargs.get("args", kwargs.get("command"))
                refuse(f"the script runs `{' ; '.join(_commands(command))}`. {NOT_KEPT_APART}")
        return result

    wrap(os, {"system": run})
    wrap(subprocess, {"run": run, "call": run})


def _starts_ranks(how: str) -> str:
    return (
        f"the script starts ranks of its own, with {how}. It is run once for each rank already, as "
        "by torchrun: check the script that the ranks run, or call their function with "
        'int(os.environ["RANK"])'
    )


def _before_each_program(check: Callable[[Sequence[str]], None]) -> None:
    def start(position: int, keyword: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = args[position] if position < len(args) else kwargs.get(keyword, ())
        check([command + " " for command in _commands(given)])
        return function(*args, **kwargs)

    with_argv = dict.fromkeys(("execv", "execve", "posix_spawn", "posix_spawnp"), (1, "argv"))
    calls = {"system": (0, "command"), **with_argv}
    wrap(os, {name: functools.partial(start, *where) for name, where in calls.items()})
    wrap(subprocess, {"Popen.__init__": functools.partial(start, 1, "args")})


def _commands(given: Any) -> list[str]:
    """A command, or each of a shell's line. A redirection to a file counts as one."""
    if not isinstance(given, str | bytes | os.PathLike):
        words = list(map(os.fsdecode, given))
        is_shell = len(words) > 2 and words[0].endswith("sh") and words[1] == "-c"
        return _commands(words[2]) if is_shell else [" ".join(words)]
    line = re.sub(r"\d?>\s*(/dev/null|&\d)", "", os.fsdecode(given))
    parts = (re.sub(r"^\s*(\w+=\S*\s+)*", "", part) for part in re.split(r"[;&|\n(`]|(?=>)", line))
    return [" ".join(part.split()) for part in parts if part.strip()]
