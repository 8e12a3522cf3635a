"""The user's exception, with the user's traceback."""

from __future__ import annotations

import traceback
from types import TracebackType

import torch

from ..virtual_gpu import _libraries
from . import frames

# DataParallel raises a copy of a replica's error, without its frames. These are the originals, by replica.
from_replicas: dict[int, BaseException] = {}


class ScenarioError(Exception):
    """The scenario does not keep to the contract."""


def _text(value: str) -> bytes:
    return value.encode(errors="backslashreplace")


def explain(error: BaseException, trace: TracebackType | None) -> tuple[bool, bytes, bytes, frames.Place | None, int]:
    """Whether memory ran out, the message, the traceback, the place, and the replica or -1."""
    outermost_first = list(traceback.walk_tb(trace))
    replica = min(from_replicas, default=-1)
    if replica >= 0:
        error = from_replicas[replica]
        outermost_first += traceback.walk_tb(error.__traceback__)
    from_replicas.clear()
    _libraries.take_blame(error)
    if isinstance(error, ScenarioError):
        return False, _text(str(error)), b"", None, -1
    shown = [one for one in outermost_first if frames.owner(one[0]) in (frames.Owner.USER, frames.Owner.LIBRARY)]
    message = f"{type(error).__name__}: {error}".strip()
    if isinstance(error, SyntaxError):
        message = f"line {error.lineno}: {type(error).__name__}: {error.msg}"
    lines = traceback.StackSummary.extract(iter(shown[-20:])).format()
    text = "".join(["Traceback (most recent call last):\n", *lines, message[:2000]]) if lines else ""
    out_of_memory = isinstance(error, torch.OutOfMemoryError)
    return out_of_memory, _text(message), _text(text), frames.choose(outermost_first[::-1]), replica
