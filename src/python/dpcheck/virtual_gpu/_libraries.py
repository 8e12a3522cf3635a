"""Libraries with CUDA code of their own. Whoever can do without one is told that it is absent."""

from __future__ import annotations

import ast
import contextlib
import importlib.machinery
import importlib.util
import linecache
import sys
import traceback
from types import FrameType
from typing import Any

from ._library import refuse
from ._rebind import assign

_TITLES = {"triton": "Triton", "flash_attn": "flash-attn", "bitsandbytes": "bitsandbytes"}

hidden: set[str] = set()  # those that are installed, and that someone other than torch has asked for
stand_ins: set[str] = set()  # kernels in whose place plain torch code has run


def _callers() -> list[tuple[FrameType, int]]:
    stack = traceback.walk_stack(sys._getframe())
    return [
        one for one in stack if one[0].f_code.co_filename != __file__ and "importlib" not in one[0].f_code.co_filename
    ]


def _handlers(frame: FrameType, line: int) -> list[str]:
    """What the `try` statements around this line catch."""
    tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    around = [
        one
        for one in ast.walk(tree)
        if isinstance(one, ast.Try) and one.handlers and one.lineno < line < one.handlers[0].lineno
    ]
    return [ast.unparse(handler.type) if handler.type else "" for one in around for handler in one.handlers]


def _is_optional() -> bool:
    importer, *outer = _callers()
    modules = [one for one in outer if one[0].f_code.co_name == "<module>"]
    return bool(_handlers(*importer)) or any("ImportError" in kind for one in modules for kind in _handlers(*one))


def _hide(name: str) -> None:
    asks = _callers()[0][0].f_globals.get("__name__", "")
    if asks.partition(".")[0] != "torch" and importlib.machinery.PathFinder.find_spec(name) is not None:
        hidden.add(_TITLES[name])


class _Finder:
    def find_spec(self, name: str, *_: Any) -> None:
        if name not in _TITLES or importlib.machinery.PathFinder.find_spec(name) is None:
            return
        if _is_optional():
            _hide(name)
            raise ModuleNotFoundError(f"No module named {name!r} on virtual GPUs", name=name)
        if name != "triton":  # its kernels may be defined and never launched
            refuse(_TITLES[name])


def install() -> None:
    find_spec = importlib.util.find_spec

    def find_unless_hidden(name: str, package: str | None = None) -> Any:
        if name not in _TITLES:
            return find_spec(name, package)
        return _hide(name)

    assign(importlib.util, find_spec=find_unless_hidden)
    sys.meta_path.insert(0, _Finder())


def take_blame(error: BaseException) -> None:
    """Records a refusal if the error is for want of a hidden library."""
    said = str(error).lower() if isinstance(error, ImportError) else ""
    for title in hidden:
        if title.lower().partition("-")[0] in said:
            with contextlib.suppress(NotImplementedError):
                refuse(title)
