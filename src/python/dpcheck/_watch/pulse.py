"""A thread that says once a second where the process is, and after a standstill what torch's Flight Recorder holds."""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

import torch
import torch.distributed as dist

from .._adapter import frames
from .._live.journal import line_of
from .._live.observer import site_of
from .._torch_names import Hook
from .job import Job
from .schema import CallEntry, PulseEntry

_SECONDS_BETWEEN = 1.0
_BEATS_BETWEEN_DUMPS = 3
_LAST_CALLS = 32
_LAST_FRAMES = 12
_OF_ONE_SIZE = ("all_reduce", "broadcast", "_all_gather_base", "_reduce_scatter_base")


def _describe(entry: dict[str, Any]) -> CallEntry:
    operation = entry["profiling_name"].partition(":")[2]
    by_owner = {frames.owner_of(one["filename"]): one for one in reversed(entry.get("frames", []))}
    frame = by_owner.get(frames.Owner.USER) or by_owner.get(frames.Owner.LIBRARY)
    return CallEntry(
        site=frame and [frames.file_of(frame["filename"]), frame["line"], frame["name"], ""],
        group=entry["process_group"][0],
        number=-1 if entry["is_p2p"] else entry["collective_seq_id"],
        operation=operation,
        sizes=" ".join(map(str, [*entry["input_dtypes"], *entry["input_sizes"]])) if operation in _OF_ONE_SIZE else "",
        is_pending=not entry["retired"],
    )


def _last_calls() -> list[CallEntry]:
    calls = []
    for name, backend in (("_dump_fr_trace", "host"), ("_dump_nccl_trace", "nccl")):
        dump = getattr(getattr(torch._C, "_distributed_c10d", None), name, None)
        entries = pickle.loads(dump()).get("entries", []) if dump else []
        # The parts of a coalesced call have its number, come before it, and are never marked as finished.
        wholes = {(one["pg_id"], one["is_p2p"], one["collective_seq_id"], one["p2p_seq_id"]): one for one in entries}
        for entry in list(wholes.values())[-_LAST_CALLS:]:
            calls.append(_describe(entry))
            calls[-1].group += f" {backend}"  # one group may have both, and each counts for itself
    return calls


def _main_stack() -> list[tuple[CodeType, int]]:
    main = threading.main_thread().ident or 0
    return [(frame.f_code, line or 0) for frame, line in traceback.walk_stack(sys._current_frames()[main])]


def _io_bytes() -> int:
    with contextlib.suppress(OSError):
        return sum(int(line.split()[1]) for line in Path("/proc/self/io").read_text("ascii").splitlines()[:2])
    return 0


class Pulse:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._world = 1
        self._calls: list[CallEntry] = []
        self._lock = threading.Lock()
        self._beat = job.harmless(self._write_pulse)
        self._dump = job.harmless(self._read_flight_recorder)
        job.at_first_deed.append(job.harmless(self._start_thread))
        job.at_finish += [self._dump, self._beat]
        if dist.is_available():
            Hook.INIT_GROUP.wrap(self._meet, everywhere=True)

    def _meet(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._job.take_part()
        original(*args, **kwargs)
        self._job.take_part()

    def _start_thread(self) -> None:
        threading.Thread(target=self._keep_beating, name="dpcheck", daemon=True).start()

    def _keep_beating(self) -> None:
        seen, still = -1, 0
        while self._job.active:
            seen, still = self._job.progress, still + 1 if self._job.progress == seen else 0
            if still == 0:
                self._calls = []
            elif still % _BEATS_BETWEEN_DUMPS == 0 and not self._job.is_capturing:
                self._dump()
            self._beat(still >= _BEATS_BETWEEN_DUMPS)
            time.sleep(_SECONDS_BETWEEN)

    def _read_flight_recorder(self) -> None:
        self._calls = _last_calls() if self._job.takes_part and dist.is_available() else []

    def _is_gpu_busy(self) -> bool:
        with contextlib.suppress(RuntimeError):  # after an error of CUDA's
            return self._job.device >= 0 and not torch.cuda.default_stream(self._job.device).query()  # type: ignore[no-untyped-call]
        return False

    def _write_pulse(self, stands_still: bool = False) -> None:
        job = self._job
        stack = _main_stack()
        shown = [one for one in stack if frames.owner_of(one[0].co_filename) is not frames.Owner.DPCHECK][:_LAST_FRAMES]
        self._world = dist.get_world_size() if dist.is_available() and dist.is_initialized() else self._world
        pulse = PulseEntry(
            update=job.update,
            site=site_of(stack),
            rank=job.rank,
            world=self._world,
            device=job.device,
            host=socket.gethostname(),
            process=os.getpid(),
            time=time.time(),
            progress=job.progress,
            stack="\n".join(f"{code.co_filename}:{line} in {code.co_name}" for code, line in shown),
            is_gpu_busy=stands_still and not job.is_capturing and self._is_gpu_busy(),
            cpu_seconds=time.process_time(),
            io_bytes=_io_bytes(),
        )
        draft = Path(job.journal.folder, f"{os.getpid()}.draft")
        with self._lock, contextlib.suppress(OSError):  # the disk may have room again later
            draft.write_bytes(b"".join(map(line_of, [pulse, *self._calls])))
            draft.replace(draft.with_suffix(".pulse"))
