"""How far the script had got when it raised an exception, for refused_run.cpp."""

from __future__ import annotations

import ast
import linecache
import sys
import time
import traceback
from types import CodeType

from .._adapter import frames
from .._network import offline
from .._schema import EndEntry

_NEVER = 1e18


def _stems_from_refused_connection(error: BaseException) -> bool:
    chain = [error]
    for one in chain:
        # What goes wrong in the user's own handler is the user's.
        stack = [frame for frame, _ in traceback.walk_tb(one.__traceback__)]
        is_users = bool(stack) and frames.owner(stack[-1]) is frames.Owner.USER
        inner = (one.__cause__, None if is_users else one.__context__, *getattr(one, "exceptions", ()))
        chain += [other for other in inner if isinstance(other, BaseException) and other not in chain]
    return any(isinstance(one, ConnectionRefusedError) for one in chain)


def _may_be_a_clients(error: BaseException) -> bool:
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] not in ("builtins", "torch")


def _share_a_loop(code: CodeType, lines: tuple[int, int]) -> bool:
    loops = ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
    return any(
        code.co_firstlineno <= one.lineno <= min(lines) and max(lines) <= (one.end_lineno or 0)
        for one in loops
        if isinstance(one, (ast.For, ast.While))
    )


class Progress:
    def __init__(self) -> None:
        self._last_model_call = 0.0
        self._line_began = _NEVER
        self._raised = 0, _NEVER  # the id of the last exception, and when its line began
        self._at_update: dict[CodeType, int] = {}  # the stack of the last update
        self.gives_up = False

    def note_line(self) -> None:
        self._line_began = time.monotonic()

    def note_model_call(self) -> None:
        self._line_began = self._last_model_call = time.monotonic()

    def note_exception(self, error: BaseException) -> None:
        """Before the lines of a `finally` run."""
        self.gives_up |= isinstance(error, SystemExit) and bool(error.code)
        if id(error) != self._raised[0]:
            self._raised = id(error), self._line_began

    def note_update(self) -> None:
        self._at_update = {frame.f_code: line for frame, line in traceback.walk_stack(sys._getframe())}

    def describe(self, error: BaseException, end: EndEntry) -> None:
        self.note_exception(error)
        in_loop = any(
            frame.f_code in self._at_update and _share_a_loop(frame.f_code, (line, self._at_update[frame.f_code]))
            for frame, line in traceback.walk_tb(error.__traceback__)
        )
        end.has_raised, end.last_model_call = True, self._last_model_call
        end.line_began = self._raised[1] if _may_be_a_clients(error) else _NEVER
        end.is_refusal = offline.take_blame(error) or _stems_from_refused_connection(error)
        end.is_after_training = bool(self._at_update) and not in_loop
