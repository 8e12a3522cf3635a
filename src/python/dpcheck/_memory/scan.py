"""Reads an epoch without the model, and keeps its first batch and its largest."""

from __future__ import annotations

import dataclasses
import heapq
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch.utils import data

from .._live import samplers
from .._live.repeats import copy_tensors
from .sizes import cut, size_of

_SECONDS = 12.0
_SECONDS_IF_ALIKE = 3.0  # while every batch has had one size
_SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


class Sized(NamedTuple):
    batch: Any
    sizes: tuple[int, int, int]  # the batch's elements, its longest row's length, and the elements of all its rows
    count: int  # type: ignore[assignment]
    rows: list[Any]  # only if they may be wanted
    number: int = 0


class _Sizing:
    """A `collate_fn`, which may run in a worker."""

    def __init__(self, collate: Callable[[Any], Any], has_rows: bool) -> None:
        self._collate, self._has_rows = collate, has_rows
        self._most = -1, -1, -1
        self._largest: list[int] = []  # rows so far, as many as a batch has

    def __call__(self, rows: Any) -> Sized:
        if not self._has_rows or not isinstance(rows, list):
            batch = self._collate(rows)
            return Sized(batch, (size_of(batch)[0], 0, 0), 0, [])
        given, sizes = list(rows), [size_of(row) for row in rows]  # a collate may sort them
        batch = self._collate(rows)
        own = size_of(batch)[0], max(length for _, length in sizes), sum(elements for elements, _ in sizes)
        records = tuple(map(max, own, self._most)), heapq.nlargest(len(sizes), self._largest + [n for n, _ in sizes])
        is_wanted = records != (self._most, self._largest)
        self._most, self._largest = records  # type: ignore[assignment]
        kept = copy_tensors(given) if is_wanted else []  # a view would bring its whole base
        return Sized(batch, own, len(given), kept)


@dataclasses.dataclass
class Epoch:
    first: Sized
    worst: list[Sized]  # by each of the sizes, without repeats
    possible: Sized | None
    batches: int
    scanned: int
    usual_length: int

    def resized(self, collate: Callable[[Any], Any], count: int, length: int) -> Sized:
        """Rows like those of the worst batch, with its longest."""
        longest = max(self.worst[0].rows, key=size_of)
        others = [row for row in self.worst[0].rows if row is not longest] or [longest]
        rows = [longest, *itertools.islice(itertools.cycle(others), count - 1)]
        if length:
            rows = [cut(row, whole, length) if (whole := size_of(row)[1]) > length else row for row in rows]
        return _Sizing(collate, True)(rows)


def _shuffles_rows(loader: Any) -> bool:
    """A sampler that makes batches by itself may keep long rows apart."""
    inner = [one.sampler for one in samplers.inside(loader) if type(one) is data.BatchSampler]
    return any(isinstance(one, _SHUFFLERS) or getattr(one, "shuffle", False) is True for one in inner)


def scan(loader: Any, start: Callable[[], Iterator[Any]]) -> Epoch | None:
    """Nothing if it is empty."""
    collate = loader.collate_fn
    loader.collate_fn = _Sizing(collate, loader._auto_collation)
    if getattr(loader, "_iterator", None) is not None and loader.persistent_workers:
        loader._iterator = None  # its workers have the old `collate_fn`
    try:
        batches = start()
    finally:
        loader.collate_fn = collate
    if (first := next(batches, None)) is None:
        return None
    worst, largest, lengths = [first] * 3, first.rows, [first.sizes[1]]
    began, is_alike, length = time.monotonic(), True, None
    for number, one in enumerate(batches, 1):
        is_alike &= one.sizes == first.sizes
        lengths.append(one.sizes[1])
        worst = [one._replace(number=number) if one.sizes[i] > old.sizes[i] else old for i, old in enumerate(worst)]
        largest = heapq.nlargest(first.count, largest + one.rows, key=size_of) if one.rows else largest
        if time.monotonic() - began > (_SECONDS_IF_ALIKE if is_alike and number > 64 else _SECONDS):
            length = samplers.length_of(loader) or -1
            break
    differ = bool(largest) and sum(size_of(row)[0] for row in largest) > worst[2].sizes[2]
    worst = list({one.number: one for one in worst}.values())
    possible = _Sizing(collate, True)(largest) if differ and _shuffles_rows(loader) else None
    return Epoch(
        first, worst, possible, length or len(lengths), len(lengths), sorted(lengths)[len(lengths) * 99 // 100]
    )
