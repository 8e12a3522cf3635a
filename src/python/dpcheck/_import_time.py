"""To learn who registers an operator, torch resolves the path of every loaded module. Those are two thirds of the
system calls of its import, and the fence stops each. A frame knows the answer itself."""

from __future__ import annotations

import inspect
import sys
import types
from typing import Any

from .virtual_gpu._rebind import when_imported


def _place_of_caller(level: int) -> str:
    frame = sys._getframe(level)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _module_of(thing: Any) -> Any:
    return sys.modules.get(thing.f_globals.get("__name__", "")) if inspect.isframe(thing) else inspect.getmodule(thing)


def shorten() -> None:
    quick = types.SimpleNamespace(**vars(inspect) | {"getmodule": _module_of})
    when_imported("torch._library.utils", lambda module: setattr(module, "get_source", _place_of_caller))
    when_imported("torch.library", lambda module: setattr(module, "inspect", quick))
