"""Making what a script listens on reachable from this machine alone."""

from __future__ import annotations

import socket
from typing import Any

from shardcheck._launch import loopback
from shardcheck._launch.confinement.patching import wrap, wrap_on_import

_LOOPBACK = {socket.AF_INET: loopback.ADDRESS, socket.AF_INET6: "::1"}
_STORE_ARGUMENTS = (
    *("host_name", "port", "world_size", "is_master", "timeout", "wait_for_workers"),
    *("multi_tenant", "master_listen_fd", "use_libuv"),
)


def listen_on_loopback() -> None:
    wrap(socket, {"socket.bind": _bind, "socket.listen": _listen})
    wrap_on_import("torch", {"_C._distributed_c10d.TCPStore.__init__": _make_store})


def _bind(bind: Any, own: socket.socket, address: Any) -> None:
    if own.family in _LOOPBACK and not str(address[0]).startswith("127."):
        address = _LOOPBACK[own.family], address[1]
    bind(own, address)


def _listen(listen: Any, own: socket.socket, *backlog: int) -> None:
    if own.family in _LOOPBACK and not own.getsockname()[1]:
        own.bind(("", 0))
    listen(own, *backlog)


def _make_store(make: Any, store: Any, /, *args: Any, **kwargs: Any) -> None:
    """PyTorch's store listens on every interface, unless it is handed a socket."""
    options = dict(zip(_STORE_ARGUMENTS, args, strict=False)) | kwargs
    options["host_name"] = loopback.ADDRESS
    if options.get("is_master") and options.get("master_listen_fd") is None:
        server = socket.create_server((loopback.ADDRESS, options["port"]))
        options |= {"port": server.getsockname()[1], "master_listen_fd": server.detach()}
    make(store, **options)
