"""The stores of Paddle and torchrun listen on every interface, so they get only a loopback one."""

import subprocess

import pytest

ON_LOOPBACK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "-"]


def require_private_network():
    try:
        subprocess.run([*ON_LOOPBACK, "true"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("`unshare` and `ip` cannot make a network namespace here")
