"""Shortens a long pass over a DataLoader, and keeps what makes passes differ."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

_LONGEST_LISTED = 5_000_000


def cycle_for(is_large: bool) -> int:
    """A large model makes few updates, and its first epoch must end within them."""
    return 4 if is_large else 16


def shortened(length: int, cycle: int) -> int:
    """Counts that differ a little still do, and those that a window of accumulation divides still are."""
    return length if length <= 2 * cycle or length > _LONGEST_LISTED else cycle + length % cycle


def length_of(sampler: Any) -> int | None:
    try:
        return len(sampler)
    except (TypeError, NotImplementedError):
        return None


class Shortened:
    """Stands for a loader's batch sampler. `see` gets all the indices of each pass, before any is left out."""

    def __init__(self, sampler: Any, own_length: int, length: int, see: Callable[[list[Any]], list[Any]]) -> None:
        self._sampler, self._own_length, self._length, self._see = sampler, own_length, length, see

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_sampler"), name)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        own = iter(self._sampler)
        if self._own_length <= _LONGEST_LISTED:
            batches = self._see(list(itertools.islice(own, self._own_length)))
            # The last batch may be short.
            yield from batches if len(batches) <= self._length else [*batches[: self._length - 1], batches[-1]]
        yield from own
