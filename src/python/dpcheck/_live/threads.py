"""A fork has no other threads. Those that only wait for work, as a log's writer does, can be started again."""

from __future__ import annotations

import queue
import sys
import threading
import time
from types import FrameType
from typing import Any

Services = dict[threading.Thread, Any]  # each with the condition that it waits for

_WAITS_FOR_WORK = (queue.Queue.get.__code__, threading.Event.wait.__code__)
_TRIES = 20


def _awaited(frame: FrameType) -> Any:
    is_idle = frame.f_code is threading.Condition.wait.__code__ and frame.f_back is not None
    return frame.f_locals["self"] if is_idle and frame.f_back and frame.f_back.f_code in _WAITS_FOR_WORK else None


def idle_services() -> Services | None:
    """All other threads, or nothing if one of them is in the middle of something."""
    for _ in range(_TRIES):
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        services = {one: _awaited(frames[one.ident]) for one in threading.enumerate() if one.ident in frames}
        if len(services) == len(frames) and None not in services.values():
            return services
        time.sleep(0.005)
    return None


def restart(services: Services) -> None:
    for thread, condition in services.items():
        condition._at_fork_reinit()  # or the dead thread would be the one to be woken
        threading.Thread(target=thread.run, name=thread.name, daemon=True).start()
