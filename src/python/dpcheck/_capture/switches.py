"""Plain values outside a model that its code reads: globals, and the fields of configurations."""

from __future__ import annotations

import types
from collections.abc import MutableMapping
from typing import Any

import torch
from torch import nn

from .._adapter import frames
from .._adapter.functions import globals_named, own_functions

_MOST_FIELDS = 500
_PLAIN = (bool, int, float, str, type(None))


def _fields(value: Any) -> MutableMapping[str, Any]:
    if isinstance(value, (nn.Module, torch.Tensor, type, types.FunctionType)):
        return {}
    if isinstance(value, types.ModuleType):
        file = vars(value).get("__file__")  # one that is built into Python has none
        if not file or frames.owner_of(file) is not frames.Owner.USER:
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
    for function in own_functions(module):
        space = function.__globals__
        for name in globals_named(function):
            key = f"{space.get('__name__')}:{name}"
            found[key] = space, name
            holders[hash(key)] = key, space[name]
    for key, holder in holders.values():
        fields = _fields(holder)
        found |= {f"{key}.{name}": (fields, name) for name in fields if isinstance(name, str)}
    return found


def plain_values(module: nn.Module) -> dict[str, Any]:
    return {key: space[name] for key, (space, name) in switches(module).items() if type(space[name]) in _PLAIN}
