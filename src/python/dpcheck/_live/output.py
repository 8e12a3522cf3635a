"""Notes the text that rank 0 prints, logs or writes, and what it gives a scheduler to judge by."""

from __future__ import annotations

import builtins
import io
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

from .._schema import TextNote
from .._subject import frames
from .._torch_names import Hook
from ..virtual_gpu._rebind import around
from .run import Run, here
from .writes import spy_on_writes

_MOST_WRITES = 5000
_LONGEST_WRITE = 10_000


def _is_users() -> bool:
    """Whether the user's own code writes, by itself or through `logging`."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (owner := frames.owner(frame)) is frames.Owner.USER:
            return True
        if owner is frames.Owner.LIBRARY or frame.f_globals.get("__name__", "").startswith("torch."):
            break
    return False


class Output:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._writes = 0
        run.at_begin.append(self._begin)
        around(io, "open", self._open)
        builtins.open = io.open
        Hook.PLATEAU_STEP.wrap(self._judge)

    def _is_on(self) -> bool:
        return self._run.active and self._run.trial.printed

    def _begin(self) -> None:
        if self._run.trial.printed:
            warnings.showwarning = lambda *_, **__: None  # it names a line, which an edit may move
        # The forks of this run's snapshot may want what it does not.
        for stream in (sys.stdout, sys.stderr) if not self._run.trial.watch and not self._run.is_set_up else ():
            spy_on_writes(stream, self._see)

    def _open(self, original: Callable[..., Any], file: Any, *args: Any, **kwargs: Any) -> Any:
        opened = original(file, *args, **kwargs)
        if (
            self._run.compares
            and isinstance(opened, io.TextIOBase)
            and opened.writable()
            and not str(file).startswith(self._run.settings.store)
        ):
            spy_on_writes(opened, self._see)
        return opened

    def _judge(self, original: Callable[..., Any], scheduler: Any, metrics: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_on():
            self._see(f"\nthe scheduler is given {float(metrics):.6g}\n")
        return original(scheduler, metrics, *args, **kwargs)

    def _see(self, text: str) -> None:
        if self._is_on() and self._run.rank == 0 and self._run.step >= 0 and self._writes < _MOST_WRITES:
            self._writes += 1
            self._run.note(TextNote(text=text[:_LONGEST_WRITE], is_users=_is_users(), site=here()))

    def note_evaluation(self) -> None:
        """What was written since the last such note may be a running figure of this rank's."""
        if self._run.trial.printed or self._run.watches:
            self._run.note(TextNote(evaluates=True, site=here()))
