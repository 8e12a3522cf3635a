"""The tensors and other plain things inside containers, each with its place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .._adapter.values import put_together, take_apart

_MOST_DEPTH = 24
_MOST_DICTIONARY_DEPTH = 3
_MOST_OBJECT_DEPTH = 3  # objects may refer to each other without end


def map_leaves(value: Any, change: Callable[[str, Any], Any], path: str = "", objects: int = 0) -> Any:
    """`value` with `change(path, leaf)` for each leaf. What holds no changed leaf stays the same object."""
    kind, _, items = ("tensor", [], []) if isinstance(value, torch.Tensor) else take_apart(value)
    objects += kind == "object"
    if kind == "array" or not items or objects > _MOST_OBJECT_DEPTH or path.count("/") > _MOST_DEPTH:
        return change(path, value)
    return put_together(value, [map_leaves(item, change, f"{path}/{i}", objects) for i, item in enumerate(items)])


def leaves(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    map_leaves(value, found.setdefault)
    return found


def dictionaries(value: Any, depth: int = 0) -> Iterator[Mapping[Any, Any]]:
    """Those of a checkpoint, the outermost first."""
    if isinstance(value, Mapping):
        yield value
    for item in value.values() if isinstance(value, Mapping) else value if isinstance(value, (list, tuple)) else ():
        if depth < _MOST_DICTIONARY_DEPTH:
            yield from dictionaries(item, depth + 1)


def tensors(value: Any) -> dict[str, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(value).items() if isinstance(leaf, torch.Tensor)}
