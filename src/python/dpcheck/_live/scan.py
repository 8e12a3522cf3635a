"""Reads a script's data without its model, and knows each row by its content."""

from __future__ import annotations

import contextlib
import numbers
import pickle
import random
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, Subset

from .._schema import IdentityEntry, ScanEntry, Site
from .._torch_names import Hook
from . import examples, samplers
from .run import Run, here

_ROWS_OF_IDENTITY = 8
_SECONDS = 4.0


def _seed(seed: int) -> None:
    for generator in (torch.default_generator.manual_seed, random.seed, sys.modules["numpy"].random.seed):
        generator(seed)


def _row(data: Any, index: Any) -> int:
    """With the same draws for every row, so that augmentation hides nothing."""
    _seed(0)
    return examples.digest(examples.pack(data[index]))


def _identity(data: Any, seed: int = 0) -> int | None:
    """A few rows stand for all."""
    with contextlib.suppress(Exception):  # then it is not known
        _seed(seed)
        last = len(data) - 1
        rows = [data[last * place // (_ROWS_OF_IDENTITY - 1)] for place in range(_ROWS_OF_IDENTITY)]
        # A row that is only an index says nothing of the data that a rank looks up with it.
        if not isinstance(rows[0], numbers.Integral):
            return examples.digest(examples.pack(rows))
    return None


class Scan:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._cuts: weakref.WeakKeyDictionary[Any, Site] = weakref.WeakKeyDictionary()
        Hook.SUBSET_BUILD.wrap(self._build_subset)

    def _build_subset(self, original: Callable[..., None], subset: Any, *args: Any, **kwargs: Any) -> None:
        original(subset, *args, **kwargs)
        if self._run.active and type(subset) is Subset:
            self._cuts[subset] = here()

    def note_identities(self, datasets: dict[int, Any]) -> None:
        """Equal indices mean equal rows only where the ranks have the same dataset. Reading it now disturbs nothing."""
        run = self._run
        for number, data in datasets.items() if run.trial.watch or run.trial.scans else ():
            if not isinstance(data, IterableDataset) and (digest := _identity(data)) is not None:
                run.note(IdentityEntry(dataset=number, digest=digest, is_random=digest != _identity(data, 1)))

    def read(self, loader: Any, name: tuple[int, int], made: Site, start: Callable[[], Any]) -> Iterator[Any]:
        """In place of an epoch, once its first batch is asked for: a framework may let one rank read for all."""
        entry = ScanEntry(dataset=name[0], number=name[1], digests=[], rows=-1, slack=0, sources=[], source_digest=0)
        entry.made = made
        if isinstance(loader.dataset, IterableDataset):
            self._read_stream(start(), entry)
        else:
            self._read_rows(loader, entry)
        entry.slack = (loader.batch_size or entry.slack) * max(loader.num_workers, 1)
        self._run.note(entry)
        self._run.takes_part = True
        yield self._run.stop()

    def _has_time(self, entry: ScanEntry, began: float) -> bool:
        # One GPU reads as much as all ranks together.
        share = self._run.settings.ranks // self._run.world or 1
        return len(entry.digests) < share * samplers.MOST_ROWS_LISTED and time.monotonic() - began < share * _SECONDS

    def _read_stream(self, batches: Iterator[Any], entry: ScanEntry) -> None:
        began = time.monotonic()
        for batch in batches:
            if not isinstance(batch, examples.Kept) or not batch.packed or not self._has_time(entry, began):
                return
            entry.digests += map(examples.digest, pickle.loads(batch.packed))
        entry.rows = len(entry.digests)

    def _read_rows(self, loader: Any, entry: ScanEntry) -> None:
        sampler = loader.batch_sampler if loader._auto_collation else loader.sampler
        length = samplers.length_of(sampler)
        batches = samplers.first_batches(iter(sampler), length or samplers.MOST_ROWS_LISTED)
        indices, data, began = samplers.indices_of(batches), loader.dataset, time.monotonic()
        if not indices or length is None:
            return
        entry.rows, entry.slack = len(indices) * length // len(batches), len(indices) // len(batches) + 1
        with contextlib.suppress(Exception):  # a data set may be readable only in a worker, and then indices must do
            for index in indices:
                if self._has_time(entry, began):
                    entry.digests.append(_row(data, index))
        entry.cut = self._cuts.get(data) if type(data) is Subset else None
        while type(data) is Subset:
            indices, data = [int(data.indices[index]) for index in indices], data.dataset
        entry.sources, entry.source_digest = indices, _identity(data) or 0
