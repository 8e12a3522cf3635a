"""Which of the user's lines run, from the first step on."""

from __future__ import annotations

import ast
import collections
import functools
import linecache
import sys
import threading
import traceback
from types import CodeType, FrameType
from typing import Any

from .. import _schema as schema
from .._adapter import frames
from .conditions import Conditions, enclosing
from .pace import Pace
from .run import Run, site_at

_LONGEST_TRAIL = 2000
_KINDS: dict[type, str] = {
    ast.For: "loop",
    ast.While: "loop",
    ast.If: "if",
    ast.Break: "leave",
    ast.Return: "leave",
    ast.Continue: "continue",
}


@functools.cache
def _statements(file: str) -> dict[int, str]:
    """By its first line, the kind of each."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return {}
    return {
        one.lineno: _KINDS.get(type(one), "")
        for one in reversed(list(ast.walk(tree)))
        if isinstance(one, ast.stmt) and not isinstance(one, (ast.Raise, ast.Pass))
    }


def _lines_before(frame: FrameType, line: int) -> set[int]:
    """Those of the loops around this line that have surely run on the way to it, and so are nothing new."""
    loops = enclosing(frame, (ast.For, ast.While))
    plain = (one for loop in loops for one in loop.body if not hasattr(one, "body") and one.lineno <= line)
    heads = ((one.lineno, one.body[0].lineno) for one in loops)
    spans = *heads, *((one.lineno, one.end_lineno + 1) for one in plain)
    return {number for first, end in spans for number in range(first, end)}


class Lines:
    def __init__(self, run: Run, pace: Pace, conditions: Conditions) -> None:
        self._run, self._pace, self._conditions = run, pace, conditions
        self._ran: dict[CodeType, set[int]] = {}
        self._from: dict[CodeType, int] = {}  # the line at which the first step found it
        self.trail: collections.deque[tuple[CodeType, int]] = collections.deque(maxlen=_LONGEST_TRAIL)
        run.at_first_step.append(self._start)
        run.at_finish.append(self._note)

    def _start(self) -> None:
        if not self._run.watches or sys.gettrace() is not None:
            return
        for frame, line in traceback.walk_stack(sys._getframe()):
            if (trace := self._enter(frame, "call", None)) is not None:
                frame.f_trace, self._from[frame.f_code] = trace, line
                self._ran[frame.f_code] |= _lines_before(frame, line)
        threading.settrace(self._enter)
        sys.settrace(self._enter)

    def _enter(self, frame: FrameType, _: str, __: Any) -> Any:
        file = frame.f_code.co_filename  # generated code, such as a dataclass's, has "<string>"
        if frames.owner_of(file) is not frames.Owner.USER or file.startswith("<"):
            return None
        self._ran.setdefault(frame.f_code, set())
        return self._trace

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            self._run.progress.note_exception(argument[1])
        elif event == "line":
            code, line = frame.f_code, frame.f_lineno
            self._run.progress.note_line()
            if line not in self._ran[code]:
                self._ran[code].add(line)
                self._pace.note_change(site_at(code, line), is_new_line=True)
            self._conditions.before_line(frame)
            self.trail.append((code, line))
        return self._trace

    def note_evaluation(self, model: Any) -> None:
        """A framework may evaluate through a method of the model's, where the user then computes the figures."""
        if self._run.watches and self.trail and not self._run.repeats_batch:
            code, line = self.trail[-1]
            if (
                code.co_name != "forward"
                and getattr(getattr(type(model), code.co_name, None), "__code__", None) is code
            ):
                self._run.note(schema.EvaluatedInEntry(site=site_at(code, line)))

    def _note(self) -> None:
        files: dict[str, tuple[set[int], set[int]]] = collections.defaultdict(lambda: (set(), set()))
        for code, ran in list(self._ran.items()):
            first = self._from.get(code, code.co_firstlineno)
            files[code.co_filename][0].update(line for *_, line in code.co_lines() if line and line > first)
            files[code.co_filename][1].update(ran)
        for file, (lines, ran) in files.items():
            self._run.note(
                schema.LinesEntry(
                    file=frames.file_of(file), statements=sorted(lines & _statements(file).keys()), ran=sorted(ran)
                )
            )
        for code, line in list(self.trail) if self._run.world > 1 else ():
            self._run.note(
                schema.TrailEntry(site=site_at(code, line), kind=_statements(code.co_filename).get(line, ""))
            )
