"""Each pass over a DataLoader: watched and kept in the first run, and dealt out again in those that are compared."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import numbers
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from .. import _schema as schema
from .._schema import Repair, Site
from .._torch_names import Hook
from ..virtual_gpu._rebind import around
from . import examples, samplers
from .pace import Pace
from .run import Run, here
from .sizes import Sizes
from .updates import Updates

_ORDERS_NOTED = 2  # passes over each dataset
_ROWS_OF_IDENTITY = 8


@dataclasses.dataclass
class _Dataset:
    data: Any  # kept, so that its id stays its own
    number: int
    site: Site
    passes: int = 0
    cycle: int = 0  # see samplers.shortened


class _Pass:
    """An iterator that is not a generator, since scripts ask a loader's for its length."""

    def __init__(self, loader: Any, batches: Iterator[Any], own: Any = None) -> None:
        self._loader, self._batches, self._own = loader, batches, own

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_own"), name)

    def __iter__(self) -> _Pass:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


def _samplers_in(loader: Any) -> list[Any]:
    found = [loader.sampler, loader.batch_sampler]
    for one in found:
        inner = [getattr(one, name, None) for name in ("sampler", "batch_sampler")]
        found += [other for other in inner if other is not None and all(other is not old for old in found)]
    return found


class Loaders:
    def __init__(self, run: Run, updates: Updates, pace: Pace) -> None:
        self._run, self._updates, self._pace = run, updates, pace
        self._examples = examples.Examples(run)
        self._sizes = Sizes(run)
        self._datasets: dict[int, _Dataset] = {}
        self._samplers: dict[int, tuple[Any, Site]] = {}  # by id, which stays its own while it is kept
        self._latest: tuple[int, int] | None = None  # the pass that gave the last batch, until a model is called
        self._evaluating: set[tuple[int, int]] = set()
        self.after_evaluation: list[Callable[[], None]] = []
        run.at_finish.append(self._note_identities)
        Hook.SAMPLER_BUILD.wrap(self._build_sampler)
        loader: Any = DataLoader
        self._hook(loader)
        loader.__init_subclass__ = classmethod(self._hook_subclass)
        loader._index_sampler = property(functools.partial(self._index_sampler, loader._index_sampler.fget))

    def _hook(self, kind: type) -> None:
        around(kind, "__init__", self._build)
        around(kind, "__iter__", self._iterate)

    def _hook_subclass(self, kind: Any, /, **options: Any) -> None:
        """One that makes iterators of its own, as torchdata's does, never gets to its base's methods."""
        super(DataLoader, kind).__init_subclass__(**options)  # type: ignore[misc]
        if {"__iter__", "_get_iterator"} <= vars(kind).keys():
            self._hook(kind)

    def _build(self, original: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        if self._run.active:
            self._dataset(loader)

    def _build_sampler(self, original: Callable[..., None], sampler: Any, *args: Any, **kwargs: Any) -> None:
        original(sampler, *args, **kwargs)
        if self._run.watches:
            self._samplers[id(sampler)] = sampler, here()

    def _dataset(self, loader: Any) -> _Dataset:
        data = loader.dataset
        # Libraries wrap a stream to shard it, and only where there are several ranks.
        while isinstance(data, IterableDataset) and isinstance(vars(data).get("dataset"), IterableDataset):
            data = vars(data)["dataset"]
        if id(data) not in self._datasets:
            self._datasets[id(data)] = _Dataset(data, len(self._datasets), here())
        return self._datasets[id(data)]

    def before_call(self, trains: bool) -> None:
        latest, self._latest = self._latest, None
        if latest is not None and not trains and latest not in self._evaluating:
            self._evaluating.add(latest)
            self._run.note(schema.EvaluatingNote(dataset=latest[0], number=latest[1]))
            if self._run.settings.first:
                self._examples.write(b"1", *latest, "evaluated")

    def _reads_own(self, dataset: _Dataset) -> bool:
        """In its latest pass. One loader may serve for training and then for evaluation."""
        marks = (self._examples.read(0, dataset.number, number, "evaluated") for number in (0, dataset.passes - 1))
        return not self._run.compares or (any(marks) and self._run.settings.own_evaluation)

    def _cycle(self, dataset: _Dataset) -> int:
        """It stays, since the script may have planned with its loader's length."""
        if not dataset.cycle:
            weights = self._updates.first_weights or self._sizes.count_weights()
            dataset.cycle = samplers.cycle_for(2 * weights > self._run.settings.many_weights)
        return dataset.cycle

    def _index_sampler(self, original: Callable[[Any], Any], loader: Any) -> Any:
        run, sampler = self._run, original(loader)
        if (
            not run.active
            or isinstance(loader.dataset, IterableDataset)
            or (own := samplers.length_of(sampler)) is None
        ):
            return sampler
        dataset = self._dataset(loader)
        length = own if run.settings.full_passes else samplers.shortened(own, self._cycle(dataset))
        if is_hastened := 0 < run.settings.whole_passes < dataset.passes:
            length = min(length, 1)
        if run.settings.first and not is_hastened:
            self._examples.write(str(length).encode(), dataset.number, "length")
        elif not self._reads_own(dataset):
            length = self._examples.length(dataset.number) or length
        elif run.has(Repair.EVEN_PASSES):
            lengths = (self._examples.read(rank, dataset.number, "length") for rank in range(run.world))
            length = min([length, *map(int, filter(None, lengths))])
        return samplers.Shortened(sampler, own, length, functools.partial(self._see_order, dataset, own, length < own))

    def _see_order(self, dataset: _Dataset, length: int, shortened: bool, batches: list[Any]) -> list[Any]:
        run = self._run
        if run.has(Repair.DISJOINT_ROWS) and all(isinstance(batch, list) for batch in batches):
            own = iter(range(run.rank, len(dataset.data), run.world))
            batches = list(filter(None, (list(itertools.islice(own, len(batch))) for batch in batches)))
        if run.watches:
            noted = [batch if isinstance(batch, list) else [batch] for batch in batches]
            rows = list(itertools.chain(*noted)) if dataset.passes <= _ORDERS_NOTED else []
            are_numbers = all(issubclass(kind, numbers.Integral) for kind in set(map(type, rows)))
            run.note(
                schema.OrderNote(
                    dataset=dataset.number,
                    number=dataset.passes - 1,
                    length=length,
                    shortened=shortened,
                    size=samplers.length_of(dataset.data) or 0,
                    indices=list(map(int, rows)) if are_numbers else [],
                )
            )
        return batches

    def _iterate(self, original: Callable[[Any], Iterator[Any]], loader: Any) -> Iterator[Any]:
        run = self._run
        if not run.active or isinstance(loader.collate_fn, examples.Keeping):
            return original(loader)
        if self._updates.has_optimizer:
            run.end_set_up()
        dataset = self._dataset(loader)
        name = dataset.number, dataset.passes
        dataset.passes += 1
        self._pace.has_epochs |= not isinstance(loader.dataset, IterableDataset) or name[1] > 0
        for sampler in _samplers_in(loader) if run.has(Repair.SET_EPOCH) else ():
            getattr(sampler, "set_epoch", int)(name[1])
        sampler_made = next(
            (self._samplers[id(one)][1] for one in _samplers_in(loader) if id(one) in self._samplers), None
        )
        run.note(
            schema.PassNote(dataset=name[0], number=name[1], site=here(), made=dataset.site, sampler_made=sampler_made)
        )
        if not self._reads_own(dataset) and self._examples.has(*name):
            return _Pass(loader, self._deliver(name, self._dealt(original, loader, name)))
        own = self._start(original, loader)
        return _Pass(loader, self._deliver(name, self._kept(own, name)), own)

    def _start(self, original: Callable[[Any], Iterator[Any]], loader: Any) -> Iterator[Any]:
        collate = loader.collate_fn
        loader.collate_fn = examples.Keeping(
            collate, loader._auto_collation, self._run.stored("full"), self._sizes.cut()
        )
        try:
            return original(loader)
        finally:
            loader.collate_fn = collate

    def _kept(self, batches: Iterator[Any], name: tuple[int, int], first: int = 0) -> Iterator[tuple[Any, bytes]]:
        # In one process, any run can add what the first did not get to.
        run = self._run
        keeps = run.settings.first or (run.compares and run.settings.ranks == 1)
        index = first
        for given in itertools.islice(batches, first, None):
            # A loader may have made its iterator earlier, with its own `collate_fn`.
            batch, packed = given if isinstance(given, examples.Kept) else (given, b"")
            if keeps and packed:
                self._examples.write(packed, *name, index)
            if keeps and index + 1 == self._examples.length(name[0]):
                self._examples.write(str(index + 1).encode(), *name, "end")  # a loop that counts never asks for more
            index += 1
            yield batch, packed
        if keeps:
            self._examples.write(str(index).encode(), *name, "end")

    def _dealt(
        self, original: Callable[[Any], Iterator[Any]], loader: Any, name: tuple[int, int]
    ) -> Iterator[tuple[Any, bytes]]:
        run = self._run
        for index in itertools.count():
            try:
                rows = run.aside(functools.partial(self._examples.deal, *name, index))
            except examples.Missing:
                if run.settings.ranks == 1:
                    yield from self._kept(self._start(original, loader), name, index)
                    return
                # A loader that reads ahead gets a batch that no step will be compared on.
                rows = run.aside(functools.partial(self._examples.deal, *name, max(index - 1, 0)))
                yield loader.collate_fn(rows if loader._auto_collation else rows[0]), b""
                run.stop()
            if not rows:
                return
            if run.settings.ranks > 1 and self._updates.has_optimizer:
                run.begin_steps()
                self._updates.keeps_draws_constant = True
                run.set_constant_draws(True)
            if loader.batch_size is not None and len(rows) > (self._sizes.most_rows() or loader.batch_size):
                run.note(schema.EnlargedNote())
            with run.constant_draws():
                batch = loader.collate_fn(rows if loader._auto_collation else rows[0])
            yield batch, b""

    def _deliver(self, name: tuple[int, int], batches: Iterator[tuple[Any, bytes]]) -> Iterator[Any]:
        run = self._run
        for batch, packed in batches:
            if run.watches:
                rows = list(map(examples.digest, pickle.loads(packed))) if packed and run.world > 1 else []
                run.note(schema.BatchNote(dataset=name[0], number=name[1], backwards=run.backwards, digests=rows))
                if self._updates.has_optimizer:
                    run.begin_steps()
            self._latest, run.has_loader = name, True
            yield batch
        run.note(schema.PassEndNote(dataset=name[0], number=name[1], backwards=run.backwards, digests=[]))
        for work in self.after_evaluation if name in self._evaluating else ():
            work()

    def _note_identities(self) -> None:
        """Equal indices mean equal rows only where the ranks have the same dataset. Reading it now disturbs nothing."""
        run = self._run
        for dataset in self._datasets.values() if run.trial.watch else ():
            if isinstance(dataset.data, IterableDataset):
                continue
            with contextlib.suppress(Exception):  # then it is not known
                for seed in (torch.manual_seed, random.seed, sys.modules["numpy"].random.seed):
                    seed(0)
                last = len(dataset.data) - 1
                rows = [dataset.data[last * place // (_ROWS_OF_IDENTITY - 1)] for place in range(_ROWS_OF_IDENTITY)]
                # A row's number says nothing of what a rank looks up with it.
                if not isinstance(rows[0], numbers.Integral):
                    run.note(schema.IdentityNote(dataset=dataset.number, digest=examples.digest(examples.pack(rows))))
