"""Ends the run when a process of the script ends, by an exception or not."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from ..virtual_gpu._rebind import around
from .observer import Observer
from .run import Run


def install(run: Run | Observer, before_failing: list[Callable[[BaseException], None]]) -> None:
    def fail(error: BaseException) -> None:
        if isinstance(error, Exception) and run.active:
            for work in before_failing:
                work(error)
            run.finish(error)

    def show(original: Callable[..., None], kind: type, error: BaseException, trace: Any) -> None:
        fail(error)
        original(kind, error, trace)

    def run_child(original: Callable[[Any], None], process: Any) -> None:
        try:
            original(process)
        except BaseException as error:
            # torch's spawn hands the error to the parent, and exits.
            fail(error.__context__ or error if isinstance(error, SystemExit) and error.code else error)
            raise

    def start_child(original: Callable[..., int], process: Any, *args: Any, **kwargs: Any) -> int:
        loads_data = getattr(getattr(process, "_target", None), "__module__", "").startswith("torch.utils.data")
        if loads_data:
            run.set_active(False)
        elif not run.active and not run.takes_part:
            run.begin_as_fork()  # it may become a rank
        try:
            return original(process, *args, **kwargs)
        finally:
            run.finish()

    def leave_to_parent() -> None:
        run.set_active(False)

    around(sys, "excepthook", show)
    around(BaseProcess, "run", run_child)
    around(BaseProcess, "_bootstrap", start_child)
    atexit.register(run.finish)
    os.register_at_fork(after_in_child=leave_to_parent)
