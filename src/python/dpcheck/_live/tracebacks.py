"""Keeps dpcheck's frames out of the script's own traceback."""

from __future__ import annotations

import os
import sys
from types import TracebackType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def hide_own_frames(error: BaseException) -> None:
    kept = []
    trace = error.__traceback__
    while trace is not None:
        if not trace.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            kept.append(trace)
        trace = trace.tb_next
    for outer, inner in zip(kept, [*kept[1:], None], strict=False):
        outer.tb_next = inner
    error.__traceback__ = kept[0] if kept else None


def install() -> None:
    show = sys.excepthook

    def show_plainly(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        hide_own_frames(error)
        show(kind, error, error.__traceback__)

    sys.excepthook = show_plainly
