"""Gives a rerun the batches that the job held when it failed.

First comes the oldest of them a few times, since the job got through that one. Each later one is followed by the oldest
again, so that a loader which reads ahead has still got to it before the next is noted.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._live.leaves import map_leaves
from .._live.repeats import copy_tensors
from .._torch_names import Hook
from .batches import Batches, rows_in
from .job import Job
from .schema import FedEntry

_BATCHES_OF_OTHERS = 2


def _only_row(batch: Any, row: int) -> Any:
    """It keeps its size, which a model may count on."""
    rows = rows_in(batch)

    def repeat(_: str, leaf: Any) -> Any:
        return leaf[[row] * rows] if isinstance(leaf, torch.Tensor) and leaf.dim() > 0 and len(leaf) == rows else leaf

    return map_leaves(batch, repeat)


class Replay:
    def __init__(self, job: Job, batches: Batches) -> None:
        self._job, self._batches = job, batches
        self._plan: Iterator[Any] | None = None
        self._given = 0
        Hook.NEXT_BATCH.wrap(self._next_batch)

    def _next_batch(self, original: Callable[[Any], Any], iterator: Any) -> Any:
        job = self._job
        if not job.active:
            return original(iterator)
        own = self._batches.epoch_of(iterator)
        if own.loader != job.settings.loader:
            if own.given >= _BATCHES_OF_OTHERS:
                raise StopIteration
            return original(iterator)
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
        if self._given == job.settings.batches:
            job.note(FedEntry(held=-1, row=-1, backwards=job.backwards))
            job.stop()
        self._given += 1
        self._plan = self._plan or self._feed(lambda: original(iterator))
        return copy_tensors(next(self._plan))

    def _feed(self, read: Callable[[], Any]) -> Iterator[Any]:
        settings, usual = self._job.settings, read()
        if self._job.rank == settings.rank:
            held = torch.load(settings.held, weights_only=False)  # the job has just written it
            usual = held[0] if len(held) > 1 else read()
            self._job.note(FedEntry(held=-2, row=-1, backwards=self._job.backwards))
            yield from itertools.repeat(usual, settings.usual)
            if settings.rows_of >= 0:
                suspects = [(settings.rows_of, row) for row in range(rows_in(held[settings.rows_of]))]
            else:
                suspects = [(place, -1) for place in range(len(held) > 1, len(held))]
            for place, row in suspects:
                self._job.note(FedEntry(held=place, row=row, backwards=self._job.backwards))
                yield held[place] if row < 0 else _only_row(held[place], row)
                yield from itertools.repeat(usual, settings.between)
        yield from itertools.repeat(usual)
