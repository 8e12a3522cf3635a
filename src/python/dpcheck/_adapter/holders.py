"""The names under which a model and its step keep tensors from one step to the next."""

from __future__ import annotations

import collections
import dis
import os
import types
from collections.abc import Iterator, MutableMapping
from typing import Any

import torch
from torch import nn

from . import frames
from .functions import globals_named, own_functions
from .state import OF_EVERY_MODULE

_ADDS = ("append", "extend", "add", "update", "insert", "setdefault", "add_")
_MOST_DEPTH = 4
_MOST_ITEMS = 2000


def _items(value: Any) -> list[Any]:
    if isinstance(value, (nn.Module, type, types.ModuleType, types.FunctionType, torch.optim.Optimizer)):
        return []
    if isinstance(value, (list, tuple, set, dict, collections.deque)):
        return [] if len(value) > _MOST_ITEMS else list(value.values() if isinstance(value, dict) else value)
    return list(getattr(value, "__dict__", {}).values())


def tensors_in(value: Any, depth: int = 0) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth < _MOST_DEPTH:
        for item in _items(value):
            yield from tensors_in(item, depth + 1)


def count_nodes(tensors: list[torch.Tensor]) -> int:
    waiting: list[Any] = [tensor.grad_fn for tensor in tensors]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return len(seen)


class Holders:
    def __init__(self, module: nn.Module, step: Any, carried: dict[str, Any]) -> None:
        self._module, self._step, self._carried = module, step, carried
        self._functions = own_functions(module, step)
        self._first_lengths: dict[int, int] = {}
        self._lines: dict[str, frames.Place | None] = {}

    def _places(self) -> dict[str, tuple[MutableMapping[Any, Any], Any]]:
        places: dict[str, tuple[MutableMapping[Any, Any], Any]] = {}
        for function in self._functions:
            places |= {name: (function.__globals__, name) for name in globals_named(function)}
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            places |= {name: ({name: cell.cell_contents}, name) for name, cell in cells if cell != types.CellType()}
        for path, part in self._module.named_modules():
            for space in (vars(part), {} if isinstance(part, torch.jit.ScriptModule) else part._buffers):
                own = [name for name in space if name not in OF_EVERY_MODULE and not name.startswith("_flat_weight")]
                places |= {".".join(filter(None, ["self", path, name])): (space, name) for name in own}
        if self._carried:
            names = list(self._step.__code__.co_varnames) if hasattr(self._step, "__code__") else []
            dictionary = names[3] if len(names) > 3 else "carried"
            places |= {f"{dictionary}[{key!r}]": (self._carried, key) for key in self._carried}
        return places

    def _line_that_adds(self, name: Any) -> frames.Place | None:
        """The last line that names it and stores something."""
        found = None
        for code in (function.__code__ for function in self._functions if function.__name__ != "__init__"):
            lines: dict[int, list[dis.Instruction]] = collections.defaultdict(list)
            starts, line = dict(dis.findlinestarts(code)), 0
            for step in dis.get_instructions(code):
                line = starts.get(step.offset) or line
                lines[line].append(step)
            for line, steps in lines.items():
                stores = any(
                    step.opname == "STORE_SUBSCR"
                    or step.argval in _ADDS
                    or (step.opname.startswith("STORE") and step.argval == name)
                    for step in steps
                )
                if stores and any(step.argval == name for step in steps):
                    found = os.fsencode(code.co_filename), line, getattr(code, "co_qualname", code.co_name), ""
        return found

    def measure(self) -> list[tuple[str, int, int, frames.Place | None]]:
        """For each, the bytes on GPUs and the nodes of the graph. A queue with a limit has no name, and cannot leak."""
        measured = []
        for name, (space, key) in self._places().items():
            if tensors := list(tensors_in(space[key])):
                if name not in self._lines:
                    self._lines[name] = self._line_that_adds(key)
                size = sum(one.numel() * one.element_size() for one in tensors if one.is_cuda)
                bounded = isinstance(space[key], collections.deque) and space[key].maxlen is not None
                measured.append(("" if bounded else name, size, count_nodes(tensors), self._lines[name]))
        return measured

    def release(self, name: str) -> None:
        if name in (places := self._places()):
            space, key = places[name]
            space[key] = self._let_go(space[key], 0)

    def _let_go(self, value: Any, depth: int) -> Any:
        """Without history, and with no more items than it had after the first step."""
        if isinstance(value, torch.Tensor):
            return value.detach() if value.grad_fn is not None else value
        if depth >= _MOST_DEPTH or not _items(value):
            return value
        if isinstance(value, tuple):
            items = [self._let_go(item, depth + 1) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        if isinstance(value, (list, set, collections.deque)):
            items = [self._let_go(item, depth + 1) for item in value]
            value.clear()
            kept = items[-self._first_lengths.setdefault(id(value), len(items)) :]
            (value.update if isinstance(value, set) else value.extend)(kept)
            return value
        fields = value if isinstance(value, dict) else vars(value)
        for key in list(fields)[: -self._first_lengths.setdefault(id(value), len(fields))]:
            del fields[key]
        fields.update({key: self._let_go(item, depth + 1) for key, item in fields.items()})
        return value
