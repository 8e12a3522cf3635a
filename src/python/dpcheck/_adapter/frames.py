"""Finds the user's own line among the frames of torch, of other libraries and of dpcheck."""

from __future__ import annotations

import ast
import enum
import functools
import linecache
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import torch

Place = tuple[bytes, int, str, str]  # file, line, function, module
Frames = list[tuple[FrameType, int]]  # innermost first, each with its line

# Replicas copy a module's __dict__, and with it this key.
MODULE_NAME = "_dpcheck_name"
# There dpcheck's frames lie between any two modules, and do not mark the model's edge.
in_script = False

_DPCHECK = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
_TORCH = os.path.dirname(os.path.realpath(torch.__file__)) + os.sep
_PYTHON = os.path.realpath(sysconfig.get_path("stdlib")) + os.sep


class Owner(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    TORCH = enum.auto()  # and Python itself
    DPCHECK = enum.auto()


_real_folder = functools.cache(os.path.realpath)


@functools.cache
def owner_of(file: str) -> Owner:
    # Resolving a whole path takes a system call for each part, and torch alone has a thousand files.
    folder, name = os.path.split(os.path.abspath(file))
    path = os.path.realpath(file) if os.path.islink(file) else os.path.join(_real_folder(folder), name)
    if path.startswith(_DPCHECK):
        return Owner.DPCHECK
    if file.startswith("<frozen") or path.startswith(_TORCH):
        return Owner.TORCH
    if "site-packages" in path or "dist-packages" in path:
        return Owner.LIBRARY
    return Owner.TORCH if path.startswith(_PYTHON) else Owner.USER


@functools.cache
def file_of(code_file: str) -> str:
    """One name for a file, however the command has spelled its path."""
    if not os.path.isabs(code_file):
        return code_file
    folder, name = os.path.split(code_file)
    return os.path.join(_real_folder(folder) if ".." in folder else os.path.normpath(folder), name)


def owner(frame: FrameType) -> Owner:
    return owner_of(frame.f_code.co_filename)


def caller() -> Owner:
    """Of a hooked function, past all the hooks on it."""
    owners = (owner(frame) for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((one for one in owners if one is not Owner.DPCHECK), Owner.DPCHECK)


def _module_of(frame: FrameType) -> Any:
    code = frame.f_code
    first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    return first if isinstance(first, torch.nn.Module) and MODULE_NAME in vars(first) else None


def _place(frame: FrameType, line: int, module: str) -> Place:
    code = frame.f_code
    return os.fsencode(file_of(code.co_filename)), line, getattr(code, "co_qualname", code.co_name), module


def choose(frames: Frames) -> Place | None:
    """The user's innermost frame, unless a scenario's model itself is a library's."""
    module, library = None, None
    for frame, line in frames:
        if module is None and (found := _module_of(frame)) is not None:
            module = vars(found)[MODULE_NAME]
        whose = owner(frame)
        if whose is Owner.USER:
            return _place(frame, line, module or "")
        if whose is Owner.LIBRARY and library is None:
            library = frame, line
        if whose is Owner.DPCHECK and library is not None and module is not None and not in_script:
            break
    return None if library is None else _place(*library, module or "")


def stack() -> Frames:
    """This thread's frames. Replicas and backward run on behalf of the main thread, so its frames follow."""
    frames = list(traceback.walk_stack(sys._getframe(1)))  # its own would be a cycle, which keeps tensors alive
    if threading.current_thread() is not threading.main_thread():
        main = sys._current_frames().get(threading.main_thread().ident or 0)
        frames += traceback.walk_stack(main) if main is not None else []
    return frames


def here() -> Place | None:
    return choose(stack())


def line_of_setting(*names: str) -> Place | None:
    """The user's line if it makes this call. If a library does, the user's line that names one of its settings."""
    outer = stack()
    place = choose(outer)
    caller = next((owner(frame) for frame, _ in outer if owner(frame) in (Owner.USER, Owner.LIBRARY)), None)
    files = dict.fromkeys(frame.f_code.co_filename for frame, _ in outer if owner(frame) is Owner.USER)
    for name in names if caller is Owner.LIBRARY else ():
        for file in files:
            for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
                word = getattr(node, "arg", None) or getattr(node, "attr", None) or getattr(node, "value", None)
                if isinstance(word, str) and word.startswith(name):
                    return os.fsencode(file_of(file)), getattr(node, "lineno", 0), "", ""
    return place


def step_line() -> Place | None:
    """The last line outside the model, with the name of the model's method that it has called."""
    line = None
    for frame, number in reversed(stack()):
        if owner(frame) not in (Owner.USER, Owner.LIBRARY):
            continue
        if (module := _module_of(frame)) is not None:
            method = frame.f_code.co_name if vars(module)[MODULE_NAME] == "" else ""
            return line and (*line[:2], method, "")
        line = _place(frame, number, "")
    return line and (*line[:2], "", "")


def _names_in(named: Iterable[tuple[str, Any]], tensor: torch.Tensor) -> Iterator[str]:
    for name, value in named:
        if value is tensor:
            yield name
        elif isinstance(value, (tuple, list)) and len(value) <= 8:
            yield from _names_in(((f"{name}[{i}]", item) for i, item in enumerate(value)), tensor)


def variable_name(tensor: torch.Tensor) -> str:
    for frame, _ in stack():
        if owner(frame) is Owner.USER:
            module = _module_of(frame)
            attributes = [] if module is None else [(f"self.{name}", value) for name, value in vars(module).items()]
            for name in _names_in([*frame.f_locals.items(), *attributes, *frame.f_globals.items()], tensor):
                return name
    return ""


def with_return_line(function: Callable[[], Any]) -> tuple[Any, Place | None]:
    """The function's result, and the first of the user's lines that returned that very object."""
    last: list[Any] = [None, None]

    def note_return(frame: FrameType, event: str, value: Any) -> None:
        if event == "return" and value is not None and value is not last[0] and owner(frame) is Owner.USER:
            last[:] = value, choose([(frame, frame.f_lineno)])

    before = sys.getprofile()
    sys.setprofile(note_return)
    try:
        result = function()
    finally:
        sys.setprofile(before)
    return result, last[1] if result is last[0] else None


def definition_of(function: Any) -> Place | None:
    code = getattr(function, "__code__", None)
    return code and (os.fsencode(code.co_filename), code.co_firstlineno, code.co_name, "")
