"""A fork has no other threads. A few that libraries keep can be left out, or started again."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from types import FrameType
from typing import Any

Writers = dict[threading.Thread, Any]  # each with the condition that it waits for

# By the module in which they loop.
_MONITORS = ("tqdm._monitor", ".launchers.subprocess_script")  # the second is Lightning's
_WRITERS = ("event_file_writer", "logging.handlers")  # TensorBoard's and Python's, which keep nothing between items
_TRIES = 20


def _runs_in(frame: FrameType, modules: tuple[str, ...]) -> bool:
    return any(one.f_globals.get("__name__", "").endswith(modules) for one, _ in traceback.walk_stack(frame))


def _awaited(frame: FrameType) -> Any:
    is_idle = frame.f_code is threading.Condition.wait.__code__ and _runs_in(frame, _WRITERS)
    return frame.f_locals["self"] if is_idle else None


def idle_writers() -> Writers | None:
    """Nothing if another thread is needed, or stays in the middle of something."""
    for _ in range(_TRIES):
        others = (one for one in sys._current_frames().items() if one[0] != threading.get_ident())
        frames = {ident: frame for ident, frame in others if not _runs_in(frame, _MONITORS)}
        writers = {one: _awaited(frames[one.ident]) for one in threading.enumerate() if one.ident in frames}
        if len(writers) == len(frames) and None not in writers.values():
            return writers
        time.sleep(0.005)
    return None


def restart(writers: Writers) -> None:
    for condition in writers.values():
        condition._at_fork_reinit()  # or the dead thread would be the one to be woken
    for thread in writers:
        threading.Thread(target=thread.run, name=thread.name, daemon=True).start()
