"""What this process tells the fence's tracer of its requests. The tracer decides, and lists what it refuses."""

from __future__ import annotations

import contextlib
import contextvars
import errno
import os
from collections.abc import Callable, Iterator
from typing import Any

from ..virtual_gpu._rebind import around, when_imported

_may_connect = contextvars.ContextVar("may_connect", default=False)


def ask(*words: object) -> bool:
    return os.access(os.fsencode("/proc/dpcheck/" + " ".join(map(str, words))), os.F_OK)


def require(method: str, host: str, port: int, is_download: bool) -> bool:
    """Raises unless the request may be sent. Returns whether it may then go through any server, such as a proxy."""
    host = host.strip("[]").lower()
    if is_download or ask("allowed", host, port):
        return True
    if ask("request", host, port, method):
        return False
    raise ConnectionRefusedError(errno.ECONNREFUSED, f"dpcheck lets no {method} reach {host}:{port}")


@contextlib.contextmanager
def connecting(anywhere: bool) -> Iterator[None]:
    """It holds for this thread or task, and for the tasks that it starts."""
    token = _may_connect.set(anywhere)
    try:
        yield
    finally:
        _may_connect.reset(token)


def _connect(original: Callable[..., Any], sock: Any, address: Any) -> Any:
    if _may_connect.get():
        ask("download", sock.fileno())
    return original(sock, address)


def _look_up(original: Callable[..., Any], host: Any, *args: Any, **kwargs: Any) -> Any:
    found = original(host, *args, **kwargs)
    for address in {one[4][0] for one in found} if host else ():
        ask("name", os.fsdecode(host).lower(), address)
    return found


def _adapt(socket: Any) -> None:
    around(socket.socket, "connect", _connect)
    around(socket.socket, "connect_ex", _connect)
    around(socket, "getaddrinfo", _look_up)


def install() -> None:
    when_imported("socket", _adapt)
