"""The host memory of a process and all its descendants, with the files in memory that they hold."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path

# Anything under /proc/PID may vanish between two reads, and a process that is exiting refuses them.
GONE = (FileNotFoundError, ProcessLookupError, PermissionError)
MAPPED_MEMFD = re.compile(rb"^(\w+)-(\w+) \S+ (\w+) \S+ (\d+) +/memfd:", re.MULTILINE)


def is_measurable() -> bool:
    me = os.getpid()
    return Path(f"/proc/{me}/task/{me}/children").exists() and "Pss_Anon" in sizes(me, "smaps_rollup")


def sizes(pid: int, file: str) -> dict[str, int]:
    with contextlib.suppress(*GONE):
        fields = re.findall(rb"^(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/{file}").read_bytes(), re.MULTILINE)
        return {name.decode(): int(kibibytes) * 1024 for name, kibibytes in fields}
    return {}


def family(pid: int) -> Iterator[int]:
    yield pid
    with contextlib.suppress(*GONE):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(*GONE):
                for child in (thread / "children").read_text().split():
                    yield from family(int(child))


def open_memfds(pid: int) -> Iterator[tuple[int, int]]:
    """Each one's inode and allocated bytes. Unless it is mapped too, it is in no process's Pss."""
    with contextlib.suppress(*GONE):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(*GONE):
                if os.readlink(descriptor).startswith("/memfd:"):
                    status = descriptor.stat()
                    yield status.st_ino, status.st_blocks * 512


def mapped_memfds(pid: int) -> Iterator[tuple[int, int]]:
    """Each one's inode and the end of its mapping, since only root may ask the size of a file that is not open."""
    with contextlib.suppress(*GONE):
        for start, end, offset, inode in MAPPED_MEMFD.findall(Path(f"/proc/{pid}/maps").read_bytes()):
            yield int(inode), int(offset, 16) + int(end, 16) - int(start, 16)


def tree_bytes(root: int) -> int:
    """Pages that several of the processes share count once."""
    processes = set(family(root))
    rollups = [sizes(pid, "smaps_rollup") for pid in processes]
    anonymous, files, shared = (
        sum(rollup.get(kind, 0) for rollup in rollups) for kind in ("Pss_Anon", "Pss_File", "Pss_Shmem")
    )
    # Sorted, so that an inode keeps its furthest mapping.
    memfds = dict(sorted(memfd for pid in processes for memfd in mapped_memfds(pid)))
    memfds.update(memfd for pid in processes for memfd in open_memfds(pid))
    # Pss_Shmem holds the memfds' mapped pages, which a sum would count twice.
    return anonymous + files + max(shared, sum(memfds.values()))


class PeakSampler(threading.Thread):
    """Samples until `stop`. A peak that is shorter than `longest_gap` seconds may be missed."""

    def __init__(self, root: int) -> None:
        super().__init__(daemon=True)
        self.root = root
        self.tree_peak = 0
        self.root_peak = 0
        self.longest_gap = 0.0
        self.stopping = threading.Event()

    def run(self) -> None:
        while True:
            began, work_before = time.perf_counter(), time.thread_time()
            self.tree_peak = max(self.tree_peak, tree_bytes(self.root))
            self.root_peak = max(self.root_peak, sizes(self.root, "status").get("VmHWM", 0))
            # The kernel walks every page for Pss, so the pause grows to keep this within a tenth of a core.
            stopped = self.stopping.wait(max(0.02, 9 * (time.thread_time() - work_before)))
            self.longest_gap = max(self.longest_gap, time.perf_counter() - began)
            if stopped:
                return

    def stop(self) -> None:
        self.stopping.set()
        self.join()
