import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def environment(root, tmp_path_factory):
    """A user's who has installed the Python package, and the tools of these tests."""
    launcher = tmp_path_factory.mktemp("bin") / "shardcheck"
    launcher.write_text('#!/bin/sh\nexec python -m shardcheck "$@"\n')
    launcher.chmod(0o755)
    folders = [launcher.parent, Path(sys.executable).parent, os.environ["PATH"]]
    return os.environ | {
        "PATH": os.pathsep.join(map(str, folders)),
        "SHARDCHECK_PROGRAM": str(root / "build/shardcheck"),
        "PYTHONPATH": f"{root}/python{os.pathsep}{root}/examples",
    }


@pytest.fixture(scope="session")
def shardcheck(root):
    def run(*arguments, status=0, cwd=root):
        command = [root / "build/shardcheck", *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout[-2000:] + done.stderr[-2000:]
        return done.stdout

    return run
