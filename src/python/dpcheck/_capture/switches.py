"""Plain values outside a model that its code reads: globals, and the fields of configurations."""

from __future__ import annotations

import inspect
import types
from collections.abc import Iterator, MutableMapping
from typing import Any

import torch
from torch import nn

from .._subject import frames

_MOST_FIELDS = 500
_PLAIN = (bool, int, float, str, type(None))


def _is_own(function: Any) -> bool:
    return inspect.isfunction(function) and frames.owner_of(function.__code__.co_filename) is frames.Owner.USER


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, types.CodeType) else ()


def _fields(value: Any) -> MutableMapping[str, Any]:
    if isinstance(value, (nn.Module, torch.Tensor, type, types.FunctionType)):
        return {}
    if (
        isinstance(value, types.ModuleType)
        and frames.owner_of(vars(value).get("__file__") or "") is not frames.Owner.USER
    ):
        return {}
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return fields if len(fields) <= _MOST_FIELDS else {}


def switches(module: nn.Module) -> dict[str, tuple[MutableMapping[str, Any], str]]:
    """Where each is kept, by a name that is the same in the script and in the replay."""
    found: dict[str, tuple[MutableMapping[str, Any], str]] = {}
    holders: dict[int, tuple[str, Any]] = {}
    for path, part in module.named_modules():
        for name, value in vars(part).items():
            if not name.startswith("_"):
                holders.setdefault(id(value), (f"{path}.{name}", value))
    classes = {cls for part in module.modules() for cls in type(part).__mro__}
    waiting = [inspect.unwrap(one) for cls in classes for one in vars(cls).values() if inspect.isfunction(one)]
    seen = set()
    while waiting:
        function = waiting.pop()
        if function in seen or not _is_own(function):
            continue
        seen.add(function)
        space = function.__globals__
        for name in space.keys() & set(_names_in(function.__code__)):
            key = f"{space.get('__name__')}:{name}"
            found[key] = space, name
            holders[hash(key)] = key, space[name]
            waiting += [space[name]] if _is_own(space[name]) else []
    for key, holder in holders.values():
        fields = _fields(holder)
        found |= {f"{key}.{name}": (fields, name) for name in fields if isinstance(name, str)}
    return found


def plain_values(module: nn.Module) -> dict[str, Any]:
    return {key: space[name] for key, (space, name) in switches(module).items() if type(space[name]) in _PLAIN}
