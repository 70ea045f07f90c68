"""Confining a rank, and then each Python that it starts."""

from __future__ import annotations

import dataclasses
import functools
import json
import multiprocessing.util
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from shardcheck._launch.confinement import children, landlock
from shardcheck._launch.confinement.library_files import redirect_libraries
from shardcheck._launch.confinement.network import listen_on_loopback
from shardcheck._launch.confinement.python_files import redirect_python
from shardcheck._launch.confinement.view import View
from shardcheck._launch.forks import at_users_fork
from shardcheck._launch.job import Job
from shardcheck._launch.lifetime import is_rank
from shardcheck._launch.stacks import own_line

_SHARED = "record-folder-is-shared"

# Every Python imports a module of this name as it starts. The user may have one too.
_SITECUSTOMIZE = """\
import importlib, sys
sys.path[:] = [path for path in sys.path if path != {folder!r}]
sys.path.append({package!r})
try:
    from shardcheck._launch.confinement.setup import confine_child
except ImportError:  # It is another Python, without our dependencies.
    pass
else:
    confine_child({settings!r})
sys.path.pop()
ours = sys.modules.pop("sitecustomize")
try:
    importlib.import_module("sitecustomize")
except ImportError:
    sys.modules["sitecustomize"] = ours
"""


@dataclass(frozen=True, kw_only=True)
class _Settings:
    is_script: bool
    copies: str | None  # None if files are not isolated.
    real: list[str]
    has_landlock: bool
    output: str
    refusal: str


def prepare_run(job: Job) -> None:
    """What the launcher does before any rank starts."""
    job.record.mkdir(parents=True, exist_ok=True)
    job.run_folder.mkdir(exist_ok=True)
    multiprocessing.util.get_temp_dir()  # Else a rank makes its own, which nobody removes.
    if any(job.record.iterdir()):
        (job.run_folder / _SHARED).touch()


def confine_rank(job: Job, rank: int) -> None:
    own = job.run_folder / f"rank-{rank}"
    own.mkdir()
    # Every launched process has this folder from its launcher, for sockets.
    ours = job.scratch, job.store, multiprocessing.util.get_temp_dir()
    folders = [os.path.realpath(path) for path in ours if path]
    record = os.path.realpath(job.record)
    real = [f"{folder}/" for folder in folders]
    # A record may be kept among the user's files, even in the current folder.
    real.append(f"{record}/rank-" if (job.run_folder / _SHARED).exists() else f"{record}/")
    has_landlock = landlock.version() > 0
    if job.isolates_files:
        temporary = job.run_folder / "tmp"
        temporary.mkdir(exist_ok=True)
        os.environ.update(TMPDIR=str(temporary), PYTHONDONTWRITEBYTECODE="1")
        tempfile.tempdir, sys.dont_write_bytecode = None, True
        if has_landlock:
            landlock.allow_writes_only_in([*folders, record, "/dev", "/proc"])
    settings = _Settings(
        is_script=job.is_script,
        copies=os.path.realpath(job.run_folder) if job.isolates_files else None,
        real=real,
        has_landlock=has_landlock,
        output=str(job.output_path(rank)),
        refusal=str(job.refusal_path(rank)),
    )
    (own / "sitecustomize.py").write_text(
        _SITECUSTOMIZE.format(
            folder=str(own),
            package=str(Path(__file__).parents[3]),
            settings=json.dumps(dataclasses.asdict(settings)),
        )
    )
    paths = [str(own), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    _confine(settings)


def confine_child(text: str) -> None:
    settings = _Settings(**json.loads(text))
    _confine(settings)
    if settings.is_script:
        children.refuse_process_groups(functools.partial(_refuse, settings))


def _confine(settings: _Settings) -> None:
    refuse = functools.partial(_refuse, settings)
    if settings.is_script:
        listen_on_loopback()
        children.refuse_launchers(refuse)
        at_users_fork(after_in_child=lambda: children.refuse_process_groups(refuse))
    if settings.copies:
        view = View(settings.copies, settings.real)
        redirect_python(view)
        redirect_libraries(view)
        if settings.has_landlock:
            children.report_denied_writes(refuse, Path(settings.output))
        else:
            children.refuse_unknown_programs(refuse)


def _refuse(settings: _Settings, why: str) -> NoReturn:
    """Tell the launcher, and wait for it to end the run. The script could catch an exception."""
    line = own_line() if is_rank() else None
    unfinished = Path(f"{settings.refusal}.{os.getpid()}")
    unfinished.write_text(json.dumps({"why": why, "line": line}))
    unfinished.replace(settings.refusal)
    while True:
        time.sleep(1)
