"""The user's own functions that a model may run, and the globals that they name."""

from __future__ import annotations

import inspect
import types
from collections.abc import Iterator
from typing import Any

from torch import nn

from . import frames


def _is_own(function: Any) -> bool:
    return inspect.isfunction(function) and frames.owner_of(function.__code__.co_filename) is frames.Owner.USER


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, types.CodeType) else ()


def globals_named(function: Any) -> list[str]:
    return sorted(function.__globals__.keys() & set(_names_in(function.__code__)))


def own_functions(module: nn.Module, *others: Any) -> list[Any]:
    classes = dict.fromkeys(cls for part in module.modules() for cls in type(part).__mro__)
    waiting = [*others, *(one for cls in classes for one in vars(cls).values())]
    found: dict[Any, None] = {}
    while waiting:
        function = waiting.pop()
        function = inspect.unwrap(function) if inspect.isfunction(function) else function
        if _is_own(function) and function not in found:
            found[function] = None
            waiting += [function.__globals__[name] for name in globals_named(function)]
    return list(found)
