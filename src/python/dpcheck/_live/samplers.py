"""Stands between a loader and its batch sampler."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterator
from typing import Any

MOST_ROWS_LISTED = 1 << 17


def length_of(sampler: Any) -> int | None:
    try:
        return len(sampler)
    except (TypeError, NotImplementedError):
        return None


def inside(loader: Any) -> list[Any]:
    found = [loader.sampler, loader.batch_sampler]
    for one in found:
        inner = [getattr(one, name, None) for name in ("sampler", "batch_sampler")]
        found += [other for other in inner if other is not None and all(other is not old for old in found)]
    return found


def rows_of(batch: Any) -> list[Any]:
    return batch if isinstance(batch, list) else [batch]


def indices_of(batches: list[Any]) -> list[int]:
    """Nothing unless all are numbers."""
    rows = list(itertools.chain.from_iterable(map(rows_of, batches)))
    return list(map(int, rows)) if all(issubclass(kind, numbers.Integral) for kind in set(map(type, rows))) else []


def first_batches(batches: Iterator[Any], length: int) -> list[Any]:
    """All of them, unless they have too many rows."""
    first, rows = [], 0
    for batch in itertools.islice(batches, length):
        first.append(batch)
        if (rows := rows + len(rows_of(batch))) > MOST_ROWS_LISTED:
            break
    return first


def fill(batches: list[Any], size: int, rows: int) -> tuple[list[Any], list[int]]:
    """One row takes the place of all but `rows` at each end of the data set, which makes most batches alike.

    Returns those that differ from the one before, and for each of the epoch's batches its place among them.
    """
    distinct: list[Any] = []
    places = []
    for batch in batches:
        filled = [index if index < rows or index >= size - rows else rows for index in rows_of(batch)]
        if not distinct or filled != rows_of(distinct[-1]):
            distinct.append(filled if isinstance(batch, list) else filled[0])
        places.append(len(distinct) - 1)
    return distinct, places


class Watched:
    """`walk` takes the sampler's own iterator at the start of each epoch."""

    def __init__(self, sampler: Any, length: int, walk: Callable[[Iterator[Any]], Iterator[Any]]) -> None:
        self._sampler, self._length, self._walk = sampler, length, walk

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_sampler"), name)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        yield from self._walk(iter(self._sampler))
