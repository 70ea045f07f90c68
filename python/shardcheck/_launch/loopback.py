"""Keeping the traffic of launched ranks on this machine."""

from __future__ import annotations

import socket

ADDRESS = "127.0.0.1"


def interface() -> str:
    return next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((ADDRESS, 0))
        return int(probe.getsockname()[1])
