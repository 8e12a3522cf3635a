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

import torch
import torch.distributed as dist

from .. import _schema as schema
from . import connections, fork_server, threads
from .run import Run

_POLL = 0.1


def _mappings() -> set[tuple[str, str]]:
    """The rights and the file of each."""
    lines = (os.fsdecode(line).split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines())
    return {(fields[1], fields[-1]) for fields in lines}


def _shares_memory() -> bool:
    """Whether it has shared memory, in which one fork's writes would reach the next.

    The ranks' board is made anew, and locks are free.
    """
    return any(rights == "rw-s" and not path.endswith(".board") and "/sem." not in path for rights, path in _mappings())


def _end_openmp_threads() -> None:
    """A fork would wait for them for ever. The next parallel region starts new ones."""
    for path in {path for _, path in _mappings() if "/libgomp" in path}:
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


def _leave_snapshot(address: Path, files: dict[int, int]) -> str | None:
    """Returns nothing in this process, and the folder of its run in each fork of the snapshot."""
    with socket.create_server(str(address), family=socket.AF_UNIX) as listener:
        (waits := address.with_suffix(".waits")).touch()
        while waits.exists():  # until the supervisor has listed the files that the set-up has written
            time.sleep(0.002)
        _end_openmp_threads()
        if os.fork() != 0:
            return None
        try:
            os.setsid()
            on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _hang_up(files)
            folder = _serve(listener, address)
            signal.signal(signal.SIGCHLD, on_child or signal.SIG_DFL)
        except BaseException:
            os._exit(1)  # the script must not go on here. Its trials then start it again.
        return folder


def take(run: Run) -> None:
    """Returns in this process, and once more in each fork of its snapshot."""
    settings_read, repairs_read = sorted(run.settings_read), [one.name.lower() for one in run.trial.repairs.asked]
    is_alone = threading.current_thread() is threading.main_thread() and not multiprocessing.active_children()
    has_met = dist.is_initialized() or run.settings.ranks == 1 or run.settings.reference_ranks == 1
    if not run.settings.snapshots or not is_alone or not has_met or _shares_memory():
        return
    if (groups := connections.describe()) is None or (writers := threads.idle_writers()) is None:
        return
    files, entries, draws = _open_files(), run.journal.read(), random.getstate()
    address = Path(run.settings.snapshots, str(os.getpid()))
    try:
        offsets = _offsets(files)
        folder = _leave_snapshot(address, files)
    except OSError:
        return  # as when memory is short. That is no error of the script's, and it can be started again.
    if folder is None:
        size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        run.note(
            schema.SnapshotEntry(
                address=str(address), settings_read=settings_read, repairs_read=repairs_read, groups=groups, bytes=size
            )
        )
        return
    random.setstate(draws)  # Python seeds it anew in a fork
    for descriptor, offset in offsets.items():
        os.lseek(descriptor, offset, os.SEEK_SET)
    torch.set_num_threads(torch.get_num_threads())  # makes its pool anew, which autograd's threads would race to do
    threads.restart(writers)
    run.resume(folder, entries)
    with run.journal.waiting():
        connections.renew(run, folder)
