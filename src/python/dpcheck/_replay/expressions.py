"""Captured values as Python expressions. Tensors and long plain data go into a file, and are named by key."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import enum
import functools
import inspect
import logging
import math
import pathlib
import sys
import textwrap
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn

from .._capture.hooks import BUILT_WITH
from .._capture.snapshot import Missing
from .origins import CannotSave, Origins, is_name

# Takes a value and a name for it.
Write = Callable[[Any, str], str]

ATOMS = (type(None), bool, int, float, str)
_WIDTH = 96
_LONGEST_LITERAL = 400
_HEAP_TYPE = 1 << 9


def listed(opening: str, items: Iterable[str], closing: str) -> str:
    items = list(items)
    line = opening + ", ".join(items) + closing
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    return "\n".join([opening, *(textwrap.indent(f"{item},", "    ") for item in items), closing.lstrip(",")])


def called(callee: str, args: Iterable[str], kwargs: Mapping[str, str]) -> str:
    named = [f"{name}={text}" if is_name(name) else f"**{{{name!r}: {text}}}" for name, text in kwargs.items()]
    return listed(f"{callee}(", [*args, *named], ")")


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, [*value, *value.values()]))
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else type(value) in ATOMS


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class Expressions:
    """For one function of the scenario. `device` names a GPU there, and `gpu_of` says on which one a tensor was."""

    def __init__(
        self,
        origins: Origins,
        saved: dict[str, Any],
        device: Callable[[int], str],
        gpu_of: Callable[[torch.Tensor], int | None] | None = None,
    ) -> None:
        self.origins, self.saved, self.device, self._gpu_of = origins, saved, device, gpu_of
        self.statements: list[str] = []  # what must come before the expressions
        self.known: dict[int, str] = {}  # by id, the values that have a variable

    def _stored(self, value: Any, name: str) -> str:
        key, count = name, 1
        while key in self.saved:
            count += 1
            key = f"{name} {count}"
        self.saved[key] = value
        return f"SAVED[{key!r}]"

    def write(self, value: Any, name: str) -> str:
        if id(value) in self.known:
            return self.known[id(value)]
        if isinstance(value, torch.Tensor):
            return self._tensor(value, name)
        if isinstance(value, nn.Module):
            text = self.constructed(value, name)
            self.known[id(value)] = self.origins.free_name(name if is_name(name) else type(value).__name__.lower())
            self.statements.append(f"{self.known[id(value)]} = {text}")
            return self.known[id(value)]
        if _is_plain(value) and len(repr(value)) > _LONGEST_LITERAL:
            return self._stored(value, name)
        return self._single(value, name) or self.composed(value, name, self.write)

    def _tensor(self, value: torch.Tensor, name: str) -> str:
        if type(value) not in (torch.Tensor, nn.Parameter):
            raise CannotSave(f"{name!r} is a {type(value).__name__}, which cannot be saved as a plain tensor")
        text = self._stored(value.detach().clone(), name)
        if self._gpu_of is not None:
            index = self._gpu_of(value)
            text += ".clone()" if index is None else f".to({self.device(index)}, copy=True)"
        return f"nn.Parameter({text}, {value.requires_grad})" if isinstance(value, nn.Parameter) else text

    def constructed(self, module: nn.Module, name: str, callee: str = "") -> str:
        cls = type(module)
        if isinstance(module, torch.jit.ScriptModule) or BUILT_WITH not in vars(module):
            raise CannotSave(f"{name!r} is a {cls.__name__}, whose constructor's arguments are not known")
        args, kwargs = vars(module)[BUILT_WITH]
        if cls in (nn.Sequential, nn.ModuleList, nn.ModuleDict):  # these are often filled afterwards
            parts = list(module._modules.values())
            numbered = cls is not nn.ModuleDict and list(module._modules) == list(map(str, range(len(parts))))
            args = [collections.OrderedDict(module._modules)] if not numbered else [parts]
            args, kwargs = parts if numbered and cls is nn.Sequential else args, {}
        names = list(inspect.signature(cls.__init__).parameters)[1:] if cls is not nn.Sequential else []
        return called(
            callee or self.origins.name_of(cls),
            [self.write(one, names[i] if i < len(names) else f"{name}.{i}") for i, one in enumerate(args)],
            {key: self.write(one, key) for key, one in kwargs.items()},
        )

    def _single(self, value: Any, name: str) -> str:
        """Empty for a value that is made of others."""
        cls, name_of = type(value), self.origins.name_of
        if cls is float and not math.isfinite(value):
            return f"float('{value}')"
        if cls in (*ATOMS, bytes, range, torch.dtype, torch.Size):
            return repr(value)
        if cls is torch.device:
            indexed = value.type == "cuda" and value.index is not None
            return self.device(value.index) if indexed else f"torch.device({str(value)!r})"
        if isinstance(value, enum.Enum):
            return f"{name_of(cls)}[{value.name!r}]"
        if isinstance(value, pathlib.Path):
            return f"Path({str(value)!r})"
        if isinstance(value, logging.Logger):
            return f"{name_of(logging.getLogger)}({value.name!r})"
        if inspect.ismodule(value):
            return self.origins.imported(value.__name__)
        if inspect.isclass(value) or inspect.isfunction(value) or inspect.isbuiltin(value):
            return name_of(value)
        if _is_a(value, "numpy", "generic"):
            return f"{name_of(cls)}({self.write(value.item(), name)})"
        if _is_a(value, "numpy", "ndarray") and value.dtype.kind in "biufc":
            return f"{self._stored(torch.from_numpy(value.copy()), name)}.numpy()"
        if _is_a(value, "transformers.configuration_utils", "PretrainedConfig"):
            settings = value.to_diff_dict() | {"attn_implementation": value._attn_implementation}
            settings.pop("transformers_version", None)
            return f"{name_of(cls)}.from_dict({self.composed(settings, name, self.write)})"
        return ""

    def composed(self, value: Any, name: str, write: Write) -> str:
        """A container or an object, whose parts are left to `write`."""
        cls, name_of = type(value), self.origins.name_of

        def each(items: Iterable[Any]) -> list[str]:
            return [write(item, f"{name}.{index}") for index, item in enumerate(items)]

        def by_name(fields: Mapping[str, Any]) -> dict[str, str]:
            return {key: write(item, f"{name}.{key}") for key, item in fields.items()}

        if cls in (list, tuple):
            opening, closing = "[]" if cls is list else ("(", ",)" if len(value) == 1 else ")")
            return listed(opening, each(value), closing)
        if cls in (set, frozenset):
            return listed(f"{cls.__name__}([", sorted(each(value)), "])")
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return called(name_of(cls), [], by_name(dict(zip(value._fields, value, strict=True))))
        if cls in (argparse.Namespace, types.SimpleNamespace):
            return called(name_of(cls), [], by_name(vars(value)))
        if cls is functools.partial:
            return called(name_of(cls), each([value.func, *value.args]), by_name(value.keywords))
        if dataclasses.is_dataclass(value):
            fields = {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.init}
            if not hasattr(value, "__post_init__") and set(getattr(value, "__dict__", fields)) == set(fields):
                return called(name_of(cls), [], by_name(fields))
        if isinstance(value, dict):
            pairs = (f"{self.write(key, name)}: {write(item, f'{name}.{key}')}" for key, item in value.items())
            factory = [self.write(value.default_factory, name)] if isinstance(value, collections.defaultdict) else []
            items = listed("{", pairs, "}")
            return items if cls is dict else called(name_of(cls), [*factory, items], {})
        in_python = all(base.__flags__ & _HEAP_TYPE and not vars(base).get("__slots__") for base in cls.__mro__[:-1])
        if cls is not Missing and in_python and hasattr(value, "__dict__"):
            return called("restored", [name_of(cls)], by_name(vars(value)))
        kind = value._name if cls is Missing else cls.__name__
        raise CannotSave(f"{name!r} is a {kind}, which cannot be written as Python")
