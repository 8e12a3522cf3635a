"""Imports what the first run imported, and then forks for each Python process of the later runs."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import importlib
import json
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import time
import types
from collections.abc import Callable

_MOST_DESCRIPTORS = 250
_POLL = 0.01


def _has_started_cuda() -> bool:
    links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    return any(link.startswith("/dev/nvidia-uvm") for link in links)


def _import_libraries(imports: str) -> None:
    with open(imports, encoding="utf-8") as file:
        wanted = json.load(file)
    os.environ.update(wanted["environment"])
    for name in ["torch", *wanted["modules"]] if "DPCHECK_TORCH_ALONE" not in os.environ else ["torch"]:
        with contextlib.suppress(Exception):  # then the script imports it, as it did the first time
            importlib.import_module(name)
    if _has_started_cuda() and "DPCHECK_TORCH_ALONE" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "DPCHECK_TORCH_ALONE": "1"})  # a fork could not use it


def report_end(client: socket.socket, worker: int, group: int, folder: str) -> None:
    """Sends the worker's status. Its process group ends with the client, or with the run."""
    while (ended := os.waitpid(worker, os.WNOHANG))[0] == 0:
        if select.select([client], [], [], _POLL)[0] or not os.path.isdir(os.path.join(folder, "states")):
            with contextlib.suppress(ProcessLookupError):  # it has not made its group yet
                os.killpg(group, signal.SIGKILL)
            time.sleep(_POLL)  # or the fence's tracer would be too busy with this loop to let the worker go
    code = os.waitstatus_to_exitcode(ended[1])
    with contextlib.suppress(OSError):
        client.sendall(bytes([code if code >= 0 else 128 - code]))


def _become(client: socket.socket) -> list[str]:
    """Returns, with its words, only in the worker."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    size, received, *_ = socket.recv_fds(client, 8, _MOST_DESCRIPTORS)
    request = client.makefile("rb").read(int.from_bytes(size, "little"))
    prefix, words, environment, folder, search_path, descriptors = marshal.loads(request)
    client.sendall(b"y" if prefix == sys.prefix else b"n")
    if prefix != sys.prefix:
        os._exit(0)
    if worker := os.fork():
        for descriptor in received:
            os.close(descriptor)
        report_end(client, worker, os.getpid(), environment["DPCHECK_CAPTURE"])
        os._exit(0)
    client.close()
    moved = [fcntl.fcntl(one, fcntl.F_DUPFD, max(descriptors + received) + 1) for one in received]
    for descriptor in received:
        os.close(descriptor)
    for copy, number in zip(moved, descriptors, strict=True):
        os.dup2(copy, number)
        os.close(copy)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment, TORCHDYNAMO_DISABLE="1")
    sys.path[:] = search_path
    return list(words)


def _run_as_python(words: list[str], begin: Callable[[], None]) -> None:
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
    is_file = words[0] not in ("-c", "-m")
    sys.argv[:] = words if is_file else [words[0], *words[2:]]
    sys.path.insert(
        0, os.path.dirname(os.path.realpath(words[0])) if is_file else "" if words[0] == "-c" else os.getcwd()
    )
    begin()
    if words[0] == "-m":
        runpy._run_module_as_main(words[1])  # type: ignore[attr-defined]
    elif is_file:
        main.__file__ = os.path.abspath(words[0])
        with open(words[0], "rb") as file:
            code = compile(file.read(), main.__file__, "exec", dont_inherit=True)
        exec(code, vars(main))
    else:
        exec(compile(words[1], "<string>", "exec", dont_inherit=True), vars(main))


def serve(address: str, imports: str, begin: Callable[[], None]) -> None:
    gc.disable()
    _import_libraries(imports)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        while True:
            client = listener.accept()[0]
            if os.fork() == 0:
                break
            client.close()
    _run_as_python(_become(client), begin)
