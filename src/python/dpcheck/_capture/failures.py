"""Notes the exception that ends a process of the script, and which model it came from."""

from __future__ import annotations

import multiprocessing.process
import sys
import time
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

import torch

from .._subject import frames
from .journal import Journal

_MODEL = "_dpcheck_model"


def site(place: frames.Place | None) -> list[Any] | None:
    return None if place is None else [place[0].decode(errors="replace"), place[1], place[2]]


def blame(error: BaseException, model: str) -> None:
    vars(error)[_MODEL] = model


def _note(journal: Journal, error: BaseException) -> None:
    stack = list(traceback.walk_tb(error.__traceback__))
    shown = [one for one in stack if frames.owner(one[0]) in (frames.Owner.USER, frames.Owner.LIBRARY)]
    journal.note(
        "failed",
        time=time.monotonic(),
        model=vars(error).get(_MODEL, ""),
        message=f"{type(error).__name__}: {error}".strip()[:2000],
        traceback="".join(traceback.StackSummary.extract(iter(shown[-20:])).format()),
        site=site(frames.choose(stack[::-1])),
        out_of_memory=isinstance(error, torch.OutOfMemoryError),
        about_values=isinstance(error, (RuntimeError, ValueError, IndexError)),
    )


def install(journal: Journal, before_noting: Callable[[BaseException], None]) -> None:
    show = sys.excepthook

    def note_and_show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        before_noting(error)
        _note(journal, error)
        show(kind, error, trace)

    run = multiprocessing.process.BaseProcess.run

    def run_and_note(process: Any) -> None:
        try:
            run(process)
        except BaseException as error:
            # torch's spawn hands the error to the parent, and exits.
            cause = error.__context__ if isinstance(error, SystemExit) and error.code else error
            if isinstance(cause, Exception):
                before_noting(cause)
                _note(journal, cause)
            raise

    sys.excepthook = note_and_show
    multiprocessing.process.BaseProcess.run = run_and_note  # type: ignore[method-assign,assignment]
