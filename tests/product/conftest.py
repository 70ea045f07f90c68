import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def environment(root):
    """A user's, with the built program and these Python tools first on the path."""
    folders = [root / "build", Path(sys.executable).parent, os.environ["PATH"]]
    return os.environ | {
        "PATH": os.pathsep.join(map(str, folders)),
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
