import os

import pytest

import shardcheck


def pytest_configure(config):
    """Jobs that the tests start find the package and the examples as the tests do."""
    folders = [str(folder) for folder in config.getini("pythonpath")]
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)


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
