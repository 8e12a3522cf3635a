"""A copy of this process at the end of its set-up, whose forks go on with other trials: see Note [Snapshots]."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import os
import random
import resource
import signal
import socket
import stat
import threading
import time
from pathlib import Path

import torch.distributed as dist

from .. import _schema as schema
from . import connections, fork_server, threads
from .run import Run

_POLL = 0.1


def _end_openmp_threads() -> None:
    """A fork would wait for them for ever. The next parallel region starts new ones."""
    maps = Path("/proc/self/maps").read_bytes().splitlines()
    for path in {os.fsdecode(line.split(maxsplit=5)[-1]) for line in maps if b"/libgomp" in line}:
        with contextlib.suppress(AttributeError, OSError):  # another library's old copy
            ctypes.CDLL(path).omp_pause_resource_all(1)


def _open_files() -> dict[int, int]:
    """By descriptor, the kind of file."""
    modes = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # the listing's own
            modes[descriptor] = stat.S_IFMT(os.fstat(descriptor).st_mode)
    return modes


def _offsets(files: dict[int, int]) -> dict[int, int]:
    return {one: os.lseek(one, 0, os.SEEK_CUR) for one, kind in files.items() if kind == stat.S_IFREG}


def _hang_up(files: dict[int, int]) -> None:
    """The original's ports must be free when it ends, and its launcher must see its pipes close."""
    with open(os.devnull, "r+b") as nowhere:
        for descriptor, kind in files.items():
            if kind in (stat.S_IFSOCK, stat.S_IFIFO):
                os.dup2(nowhere.fileno(), descriptor)


def _serve(listener: socket.socket, address: Path) -> str:
    """Returns only in a fork, with the folder of its run."""
    listener.settimeout(_POLL)
    while address.exists():
        with contextlib.suppress(TimeoutError), listener.accept()[0] as client:
            folder = os.fsdecode(client.recv(4096))
            if (worker := os.fork()) == 0:
                os.setsid()
                listener.close()
                return folder
            fork_server.report_end(client, worker, worker, folder)
    os._exit(0)


def take(run: Run) -> None:
    """Returns in this process, and once more in each fork of its snapshot."""
    settings_read, repairs_read = sorted(run.settings_read), [one.name.lower() for one in run.trial.repairs.asked]
    is_alone = threading.current_thread() is threading.main_thread() and not multiprocessing.active_children()
    has_met = dist.is_initialized() or run.settings.ranks == 1 or run.settings.reference_ranks == 1
    if not run.settings.snapshots or not is_alone or not has_met:
        return
    if (groups := connections.describe()) is None or (services := threads.idle_services()) is None:
        return
    files = _open_files()
    offsets, notes, draws = _offsets(files), run.journal.read(), random.getstate()
    address = Path(run.settings.snapshots, str(os.getpid()))
    with socket.create_server(str(address), family=socket.AF_UNIX) as listener:
        (waits := address.with_suffix(".waits")).touch()
        while waits.exists():  # until the supervisor has listed the files that the set-up has written
            time.sleep(0.002)
        _end_openmp_threads()
        if os.fork() != 0:
            size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
            return run.note(
                schema.SnapshotNote(
                    address=str(address),
                    settings_read=settings_read,
                    repairs_read=repairs_read,
                    groups=groups,
                    bytes=size,
                )
            )
        try:
            os.setsid()
            on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _hang_up(files)
            folder = _serve(listener, address)
        except BaseException:
            os._exit(1)  # the script must not go on here. Its trials then start it again.
    signal.signal(signal.SIGCHLD, on_child)
    random.setstate(draws)  # Python seeds it anew in a fork
    for descriptor, offset in offsets.items():
        os.lseek(descriptor, offset, os.SEEK_SET)
    threads.restart(services)
    run.resume(folder, notes)
    with run.journal.waiting():
        connections.renew(run, folder)
