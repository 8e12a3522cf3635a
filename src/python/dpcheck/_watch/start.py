"""Hooks a process of the job once it has imported torch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..virtual_gpu._rebind import around


def _exit(job: Any, note: Callable[[BaseException], None], original: Callable[..., None], status: Any = None) -> None:
    """Hydra and many scripts catch an error, print it and exit."""
    if status and isinstance(error := sys.exc_info()[1], Exception) and job.active:
        note(error)
        job.finish(error)
    original(status)


def begin(folder: str) -> None:
    try:
        from .._adapter import frames
        from .._live import failures
        from .batches import Batches
        from .job import Job
        from .pulse import Pulse
        from .replay import Replay
        from .samples import Samples

        frames.in_script = True
        job = Job(folder)
        Pulse(job)
        batches = Batches(job)
        Samples(job, batches)
        if job.settings.batches:
            Replay(job, batches)
        failures.install(job, [batches.note_error])
        around(sys, "exit", functools.partial(_exit, job, batches.note_error))
    except Exception as error:
        print(f"dpcheck: this process runs unwatched: {error!r}", file=sys.stderr)
