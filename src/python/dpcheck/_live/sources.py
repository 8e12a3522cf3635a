"""Where the batches of one epoch over a DataLoader come from: the loader itself, or what the first run has kept."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from .._schema import EnlargedEntry
from . import examples
from .examples import Examples, Kept
from .run import Run
from .sizes import Sizes
from .updates import Updates

Name = tuple[int, int]  # of an epoch: its dataset's number, and its own
_NOT_YET = object()


@dataclasses.dataclass
class Loop:
    """The epochs that one line makes over one dataset."""

    first: Name
    epochs: int = 0
    trains: bool = False
    is_stream: bool = False
    batch: Any = _NOT_YET  # for repeating
    length: int | None = None  # of the last whole epoch
    backwards: int = 0  # likewise

    @property
    def has_batch(self) -> bool:
        return self.batch is not _NOT_YET

    @property
    def can_repeat(self) -> bool:
        return self.trains and self.has_batch


class Again:
    """The answer of a source that has no new batch, though its epoch goes on."""


Answer = Kept | type[Again] | None


class OwnBatches:
    """Without `batches` the loader has not been started, and all are repeats."""

    def __init__(self, run: Run, store: Examples, name: Name, length: int | None, keeps: bool) -> None:
        self._run, self._store, self._name, self._length, self._keeps = run, store, name, length, keeps
        self.batches: Iterator[Any] | None = None
        self.is_stream = False
        self.is_listed = False  # so that its sampler can leap to the last batch
        self.leaps = False
        self.places: list[int] = []  # see samplers.fill
        self._lags = False  # the loader, behind the epoch

    def _next(self, index: int, keeps: bool = True) -> Kept | None:
        given = _NOT_YET if self.batches is None else next(self.batches, _NOT_YET)
        if given is _NOT_YET:
            return None
        # A loader may have made its iterator earlier, with its own `collate_fn`.
        kept = given if isinstance(given, Kept) else Kept(given, b"")
        if keeps and self._keeps and kept.packed:
            self._store.write(kept.packed, *self._name, index)
        return kept

    def _last(self, index: int) -> Answer:
        """It may be short. Workers have read a few others ahead."""
        self.leaps = True
        if self.batches is not None:
            self.batches = iter(collections.deque(self.batches, maxlen=1))
        return self._next(index) or Again

    def _answer(self, index: int, repeats: bool) -> Answer:
        if 0 < index < len(self.places) and self.places[index] == self.places[index - 1]:
            return Again
        if self.batches is not None and self.is_stream:
            kept = self._next(index, not repeats)  # only reading it shows where it ends
            return kept and (Again if repeats else kept)
        if self.batches is not None and not self._lags and (not repeats or index == 0 or self._length is None):
            return self._next(index)
        self._lags = True
        if index >= (self._length or 0):
            return None
        if index + 1 == self._length and self.is_listed:
            return self._last(index)
        return Again if repeats else self._next(index, False) or Again

    def get(self, index: int, repeats: bool) -> Answer:
        answer = self._answer(index, repeats)
        # A loop that counts its batches never asks for the one past the end.
        if self._keeps and (answer is None or index + 1 == self._length):
            self._store.write(str(index + (answer is not None)).encode(), *self._name, "end")
        return answer


class DealtBatches:
    """After skipping, all updates get the rows of the loop's first batch, which every run has."""

    def __init__(self, run: Run, store: Examples, updates: Updates, sizes: Sizes, loader: Any) -> None:
        self._run, self._store, self._updates, self._sizes, self._loader = run, store, updates, sizes, loader
        self._sources: list[tuple[int, int]] = []  # of the batch before

    def _collate(self, rows: list[Any]) -> Kept:
        run, loader = self._run, self._loader
        if run.settings.ranks > 1 and self._updates.has_optimizer:
            run.begin_steps()
            self._updates.keeps_draws_constant = True
            run.set_constant_draws(True)
        if loader.batch_size is not None and len(rows) > (self._sizes.most_rows() or loader.batch_size):
            run.note(EnlargedEntry())
        with run.constant_draws():
            return Kept(loader.collate_fn(rows if loader._auto_collation else rows[0]), b"")

    def _deal(self, name: Name, index: int) -> Kept | None:
        rows = self._run.aside(functools.partial(self._store.deal, *name, index))
        return self._collate(rows) if rows else None

    def get(self, name: Name, index: int) -> Answer:
        """Raises `Missing`."""
        before, self._sources = self._sources, self._store.sources(*name, index)
        return Again if index > 0 and before == self._sources else self._deal(name, index)

    def stand_in(self, loop: Loop, index: int) -> Kept | None:
        return self._deal(loop.first, index % self._store.turns)

    def last_of_first_epoch(self, loop: Loop, index: int) -> Kept | None:
        try:
            return self._deal(loop.first, index)
        except examples.Missing:
            return self.stand_in(loop, index)
