"""In a rerun, a new Python of the script hands its work to a fork of a server that has imported torch already."""

from __future__ import annotations

import marshal
import os
import socket
import sys

_PLAIN_FLAGS = ("-u", "-B", "-s")


def _words() -> list[str]:
    """What follows the interpreter's flags, or nothing if a fork could not run it."""
    words = sys.orig_argv[1:]
    while words and words[0] in _PLAIN_FLAGS:
        words = words[1:]
    is_helper = words[:1] == ["-c"] and "multiprocessing.resource_tracker" in words[1]
    is_plain = words[:1] in (["-m"], ["-c"]) or (bool(words) and os.path.isfile(words[0]))
    return words if is_plain and not is_helper else []


def _is_open(descriptor: int) -> bool:
    return os.path.exists(f"/proc/self/fd/{descriptor}")


def hand_over(address: str) -> None:
    """Returns only if this process has to do the work itself."""
    if not (words := _words()):
        return
    descriptors = list(filter(_is_open, map(int, os.listdir("/proc/self/fd"))))
    with socket.socket(socket.AF_UNIX) as server:
        if server.connect_ex(address) != 0:
            return
        request = marshal.dumps((sys.prefix, words, dict(os.environ), os.getcwd(), sys.path, descriptors))
        socket.send_fds(server, [len(request).to_bytes(8, "little")], descriptors)
        server.sendall(request)
        if server.recv(1) == b"y":
            os._exit((server.recv(1) or b"\x01")[0])
