import functools
import os

import pytest
from script_runs import run_script

import shardcheck
from shardcheck._core.program import find_program


def pytest_configure(config):
    """Jobs that the tests start find the package and the examples as the tests do."""
    folders = [str(folder) for folder in config.getini("pythonpath")]
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)


@pytest.fixture(scope="session", autouse=True)
def _require_program():
    """A program that is named but missing is a mistake, and no reason to skip."""
    try:
        find_program()
    except FileNotFoundError as error:
        if os.environ.get("SHARDCHECK_PROGRAM"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def cause():
    """Runs a check that must fail, and gives its first finding."""

    def run(check, *args, **kwargs):
        with pytest.raises(shardcheck.CheckFailed) as failure:
            check(*args, **kwargs)
        finding = failure.value.report.findings[0]
        assert finding.message.split()[0] in str(failure.value)
        return finding

    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The user's folder, which is the current one."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def run(project, tmp_path_factory):
    """Runs lines of code as a script in the user's folder."""
    pytest.importorskip("torch")
    return functools.partial(run_script, tmp_path_factory.mktemp("s"))
