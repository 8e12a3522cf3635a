"""Takes containers apart for the engine, and puts them together again with their own types."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import numbers
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence


@dataclasses.dataclass
class Call:
    """A call's arguments, with the names that the user's `forward` gives them."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    names: list[str]

    @classmethod
    def of(cls, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        plain = getattr(function, "__func__", None)
        names, rest = _method_names(plain) if inspect.isfunction(plain) else _parameter_names(function)
        return cls(args, kwargs, names[: len(args)] + [f"{rest}[{i}]" for i in range(len(args) - len(names))])


def _parameter_names(function: Callable[..., Any]) -> tuple[list[str], str]:
    """Of the positional parameters, and of the one that takes the rest."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    return names, next((one.name for one in parameters if one.kind == one.VAR_POSITIONAL), "args")


@functools.lru_cache(maxsize=8)
def _method_names(function: types.FunctionType) -> tuple[list[str], str]:
    return _parameter_names(types.MethodType(function, object()))


def _is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(value) is numpy.ndarray and value.dtype.kind in "bif" and value.dtype.isnative


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, (type, types.ModuleType, torch.nn.Module)) or inspect.isroutine(value):
        return {}
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    fields = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
    return fields | {name: field for name, field in getattr(value, "__dict__", {}).items() if isinstance(name, str)}


def take_apart(value: Any) -> tuple[str, list[str], list[Any]]:
    """The kind, the names of the items if they have any, and the items."""
    if isinstance(value, numbers.Real):
        return "number", [], []
    if isinstance(value, Call):
        return "tuple", [*value.names, *value.kwargs], [*value.args, *value.kwargs.values()]
    if isinstance(value, tuple):
        kind = "packed" if isinstance(value, PackedSequence) else "tuple"
        return kind, list(getattr(value, "_fields", ())), list(value)
    if isinstance(value, list):
        return "list", [], value
    if isinstance(value, dict):
        return "dict", [str(key) for key in value], list(value.values())
    if _is_array(value):
        return "array", [], [torch.from_numpy(value.copy())]
    fields = _fields(value)
    return ("object" if fields else "opaque"), list(fields), list(fields.values())


def put_together(original: Any, items: list[Any]) -> Any:
    """`original` with other items, or itself if they are the same."""
    if _is_array(original):
        return items[0].cpu().numpy()
    kind, names, before = take_apart(original)
    if kind == "number":
        whole = isinstance(original, numbers.Integral) and items[0].is_integer()
        return original if float(original) == items[0] else int(items[0]) if whole else items[0]
    if len(items) == len(before) and all(new is old for new, old in zip(items, before, strict=True)):
        return original
    if isinstance(original, Call):
        count = len(original.args)
        return Call(tuple(items[:count]), dict(zip(original.kwargs, items[count:], strict=True)), original.names)
    if isinstance(original, (tuple, list)):
        sequence: Any = type(original)
        return sequence(*items) if names else sequence(items)
    rebuilt = copy.copy(original)
    if isinstance(original, dict):
        for key, item in zip(original, items, strict=True):
            rebuilt[key] = item
    else:
        for name, item in zip(names, items, strict=True):
            object.__setattr__(rebuilt, name, item)  # also where the class is frozen
    return rebuilt
