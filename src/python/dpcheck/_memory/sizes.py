"""How large rows and batches are, and shorter copies of rows."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

from .._adapter.values import put_together, take_apart

_MOST_DEPTH = 5
_MOST_AXES = 2  # of a sequence: positions and features. A picture has no length.


def _is_run(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and bool(value) and isinstance(value[0], numbers.Number))


def _shapes(value: Any, depth: int = 0) -> Iterator[tuple[int, ...]]:
    if _is_run(value):
        yield (len(value),)
    elif isinstance(shape := getattr(value, "shape", None), tuple):
        yield shape
    elif depth < _MOST_DEPTH and not isinstance(value, numbers.Number):
        is_sequence = isinstance(value, (list, tuple))
        for item in value.values() if isinstance(value, Mapping) else value if is_sequence else take_apart(value)[2]:
            yield from _shapes(item, depth + 1)


def size_of(value: Any) -> tuple[int, int]:
    """Its elements and, for a row, its length."""
    elements = length = 0
    for shape in _shapes(value):
        elements += math.prod(shape)
        length = max(length, *shape, 0) if len(shape) <= _MOST_AXES else length
    return elements, length


def cut(value: Any, whole: int, length: int) -> Any:
    """Cuts every sequence of the row's `whole` length, and changes every number that equals that length."""
    if _is_run(value):
        return value[:length] if length < len(value) else value
    if isinstance(shape := getattr(value, "shape", None), tuple) and shape:
        axis = max(range(len(shape)), key=lambda axis: (shape[axis] == whole, -axis))
        return value[(slice(None),) * axis + (slice(length),)] if shape[axis] == whole else value
    if isinstance(value, numbers.Integral):
        return length if value == whole else value
    items = take_apart(value)[2]
    return put_together(value, [cut(item, whole, length) for item in items]) if items else value
