"""Holds the last batches of the job's loaders, and saves them when something goes wrong."""

from __future__ import annotations

import collections
import copy
import dataclasses
import numbers
import os
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .._live import samplers
from .._live.leaves import tensors
from .._torch_names import Hook
from .job import Job
from .schema import HeldEntry, RaisedEntry

_HELD_GROUPS = 4  # CUDA may report an error a batch late, and a loader may read one ahead
_MOST_HELD = 33
_MOST_AHEAD = 1024
_MOST_SHAPES = 6


@dataclasses.dataclass
class Epoch:
    loader: int
    number: int
    length: int | None
    given: int = 0
    indices: collections.deque[Any] = dataclasses.field(default_factory=lambda: collections.deque(maxlen=_MOST_AHEAD))


def _length_of(sampler: Any) -> int | None:
    """A sampler of the user's may shuffle to learn its length, and so draw numbers."""
    inner = sampler.sampler if type(sampler) is torch.utils.data.BatchSampler else sampler
    return samplers.length_of(sampler) if type(inner).__module__.startswith(("torch.", "builtins")) else None


def rows_in(batch: Any) -> int:
    """The first axis that most of its tensors have."""
    firsts = collections.Counter(len(one) for one in tensors(batch).values() if one.dim() > 0)
    return firsts.most_common(1)[0][0] if firsts else 0


class Batches:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._loaders: dict[int, list[int]] = {}  # by the data set's id, its number and its epochs
        self._epochs: weakref.WeakKeyDictionary[Any, Epoch] = weakref.WeakKeyDictionary()
        self._held: collections.deque[tuple[Epoch, int, Any, Any, int]] = collections.deque(maxlen=_MOST_HELD)
        self._group, self._backwards = 0, -1
        self._failed_in_loader: BaseException | None = None
        self._saves = 0
        self.latest: Epoch | None = None
        self._hold, self.save = job.harmless(self._hold_batch), job.harmless(self._save_batches)
        self._begin, self._list = job.harmless(self._begin_epoch), job.harmless(self._list_rows)
        self.note_error = job.harmless(self._note_error)
        Hook.BEGIN_EPOCH.wrap(self._reset)
        Hook.NEXT_INDICES.wrap(self._next_indices)
        Hook.NEXT_BATCH.wrap(self._next_batch)

    def epoch_of(self, iterator: Any) -> Epoch:
        if iterator not in self._epochs:
            known = self._loaders.setdefault(id(iterator._dataset), [len(self._loaders), 0])
            self._epochs[iterator] = Epoch(known[0], known[1], _length_of(iterator._index_sampler))
            known[1] += 1
        return self._epochs[iterator]

    def _begin_epoch(self, iterator: Any) -> None:
        self._epochs.pop(iterator, None)  # persistent workers keep their iterator

    def _list_rows(self, iterator: Any, indices: Any) -> None:
        self.epoch_of(iterator).indices.append(indices)

    def _hold_batch(self, iterator: Any, batch: Any) -> None:
        self._job.take_part()
        self.latest = own = self.epoch_of(iterator)
        # A script may put GPU tensors into the container, which cannot be read after a device-side assert.
        kept = batch if isinstance(batch, torch.Tensor) else copy.copy(batch)
        # Trainer takes all the batches of an update before it works on the first.
        self._group += self._job.backwards != self._backwards or not torch.is_grad_enabled()
        self._backwards = self._job.backwards
        self._held.append((own, own.given, kept, own.indices.popleft() if own.indices else None, self._group))
        while self._held[0][-1] <= self._group - _HELD_GROUPS:
            self._held.popleft()
        own.given += 1

    def _reset(self, original: Callable[..., None], iterator: Any, *args: Any, **kwargs: Any) -> None:
        self._begin(iterator)
        original(iterator, *args, **kwargs)

    def _next_indices(self, original: Callable[[Any], Any], iterator: Any) -> Any:
        indices = original(iterator)
        self._list(iterator, indices)
        return indices

    def _next_batch(self, original: Callable[[Any], Any], iterator: Any) -> Any:
        try:
            batch = original(iterator)
        except StopIteration:
            raise
        except Exception as error:
            self._failed_in_loader = error
            self._hold(iterator, None)
            raise
        self._failed_in_loader = None
        self._hold(iterator, batch)
        return batch

    def _note_error(self, error: BaseException) -> None:
        self._job.note(
            RaisedEntry(
                is_torchs=isinstance(error, RuntimeError), in_loader=error is self._failed_in_loader, time=time.time()
            )
        )
        self.save()

    def _save_batches(self) -> None:
        held = [one for one in self._held if one[0].loader == self._held[-1][0].loader]
        if self._job.settings.is_rerun or not held:
            return
        self._saves += 1
        path = os.path.join(self._job.journal.folder, f"rank-{self._job.rank}-{self._saves}.pt")
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            torch.save([one[2] for one in held], file)
        for own, number, batch, indices, group in held:
            rows = [int(one) for one in samplers.rows_of(indices) if isinstance(one, numbers.Integral)]
            shapes = ", ".join(str(list(one.shape)) for one in list(tensors(batch).values())[:_MOST_SHAPES])
            self._job.note(
                HeldEntry(
                    file=path,
                    loader=own.loader,
                    epoch=own.number,
                    number=number,
                    rows=rows_in(batch),
                    shapes=shapes,
                    indices=rows,
                    group=group,
                )
            )
