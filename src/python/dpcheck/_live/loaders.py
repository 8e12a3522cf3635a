"""Each epoch over a DataLoader: watched and kept in the first run, and dealt out again in those that are compared."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from .. import _schema as schema
from .._schema import Repair, Site
from .._torch_names import Hook
from ..virtual_gpu._rebind import around
from . import examples, samplers
from .calls import Calls
from .examples import Kept
from .observer import LoaderIterator
from .pace import Pace
from .repeats import Repeats, copy_tensors
from .run import Run, here, users_frames
from .scan import Scan
from .sizes import Sizes
from .sources import Again, Answer, DealtBatches, Loop, Name, OwnBatches
from .updates import Updates

_ORDERS_NOTED = 2  # epochs over each dataset
_EPOCHS_IN_FULL = 2  # of one loop that evaluates
_MOST_ROWS_AT_AN_END = 1024  # of an evaluation
_FEWEST_ROWS_AT_AN_END = 16
_FRAMES_OF_LOOP = 24


@dataclasses.dataclass
class _Dataset:
    data: Any  # kept, so that its id stays its own
    number: int
    site: Site
    latest_site: Site = None  # of a loader over it, which a framework may have made anew
    epochs: int = 0
    source: OwnBatches | None = None  # of its latest epoch
    rows_at_ends: int = 0  # if that epoch is filled


class Loaders:
    def __init__(self, run: Run, calls: Calls, updates: Updates, pace: Pace, repeats: Repeats) -> None:
        self._run, self._calls, self._updates, self._pace, self._repeats = run, calls, updates, pace, repeats
        self._examples = examples.Examples(run)
        self._sizes = Sizes(run)
        self._scan = Scan(run)
        self._datasets: dict[int, _Dataset] = {}
        self._loops: dict[tuple[Any, ...], Loop] = {}
        self._samplers: dict[int, tuple[Any, Site]] = {}  # by id, which stays its own while it is kept
        self._next: tuple[Loop, int] | None = None  # in training
        self._latest: Name | None = None  # the epoch that gave the last batch, until a model is called
        self._giving: tuple[Name, Loop] | None = None  # likewise, until the epoch ends
        self._evaluating: set[Name] = set()
        self._steps_of_site: dict[tuple[Any, ...], tuple[int, int]] = {}  # its last backward, and how many in a row
        self._in_every_step = False  # the latest call without gradients
        self._left = 0  # batches of the epoch that trains; 1 if it has no length
        self._lengths: dict[int, int] = {}
        self._stand_ins: dict[Name, dict[int, Kept | None]] = {}  # by loop and turn
        self.after_evaluation: list[Callable[[], None]] = []
        self.before_pinning: list[Callable[[], None]] = []
        calls.serves_training = self._serves_training
        run.at_finish.append(
            lambda: self._scan.note_identities({one.number: one.data for one in self._datasets.values()})
        )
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
            self._dataset(loader).latest_site = here()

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

    def _reads_own(self, dataset: _Dataset) -> bool:
        """In its latest epoch. One loader may serve for training and then for evaluation."""
        run = self._run
        if not run.compares or run.trial.scans:
            return True
        marks = (self._examples.read(0, dataset.number, number, "evaluated") for number in (0, dataset.epochs - 1))
        return any(marks) and run.settings.own_evaluation

    def _index_sampler(self, original: Callable[[Any], Any], loader: Any) -> Any:
        run, sampler = self._run, original(loader)
        if (
            not run.active
            or isinstance(loader.dataset, IterableDataset)
            or (own := samplers.length_of(sampler)) is None
        ):
            return sampler
        dataset, length = self._dataset(loader), own
        is_new, self._lengths[dataset.number] = self._lengths.get(dataset.number) != own, own
        if run.settings.first:
            if is_new:
                self._examples.write(str(length).encode(), dataset.number, "length")
        elif not self._reads_own(dataset):
            length = self._examples.length(dataset.number) or length
        elif run.has(Repair.EVEN_EPOCHS):
            lengths = (self._examples.read(rank, dataset.number, "length") for rank in range(run.world))
            length = min([length, *map(int, filter(None, lengths))])
        return samplers.Watched(sampler, length, functools.partial(self._walk, dataset, own, length))

    def _walk(self, dataset: _Dataset, own_length: int, length: int, own: Iterator[Any]) -> Iterator[Any]:
        run, source, name = self._run, dataset.source, (dataset.number, dataset.epochs - 1)
        size = samplers.length_of(dataset.data) or 0
        batches = list(own) if dataset.rows_at_ends else samplers.first_batches(own, own_length)
        if run.has(Repair.DISJOINT_ROWS) and all(isinstance(batch, list) for batch in batches):
            share = iter(range(run.rank, size, run.world))
            batches = list(filter(None, (list(itertools.islice(share, len(batch))) for batch in batches)))
        indices = samplers.indices_of(batches)
        if run.watches:
            run.note(
                schema.OrderEntry(
                    dataset=name[0],
                    number=name[1],
                    length=own_length,
                    size=size,
                    rows=len(indices) * max(own_length, len(batches)) // max(len(batches), 1),
                    indices=indices[: 2 * samplers.MOST_ROWS_LISTED] if name[1] < _ORDERS_NOTED else [],
                )
            )
        is_whole = len(batches) >= own_length
        if length < own_length and run.has(Repair.EVEN_EPOCHS):
            batches, own = batches[:length], itertools.islice(own, max(length - len(batches), 0))
        if source is not None and dataset.rows_at_ends and indices:
            batches, source.places = samplers.fill(batches, size, dataset.rows_at_ends)
            self._note_filling(name, dataset.rows_at_ends, source.places)
        elif source is not None:
            source.is_listed = is_whole
        for place, batch in enumerate(itertools.chain(batches, own)):
            if source is not None and source.leaps and place < len(batches) - 1:
                continue
            yield batch

    def _note_filling(self, name: Name, rows: int, places: list[int]) -> None:
        run = self._run
        run.mute()
        if run.watches or run.trial.printed:
            run.note(schema.FilledEntry(dataset=name[0], number=name[1], rows=rows))
        if run.settings.first:
            firsts = {place: index for index, place in reversed(list(enumerate(places)))}
            self._examples.write(json.dumps([firsts[place] for place in places]).encode(), *name, "places")

    def _rows_at_ends(self, dataset: _Dataset, loop: Loop) -> int:
        """For a long evaluation, and else 0. All ranks and all runs must take the same, so the first to ask decides."""
        run = self._run
        evaluates = not torch.is_grad_enabled() or (run.backwards > 0 and self._calls.all_evaluate())
        trained = any(one.trains and one.first[0] == dataset.number for one in self._loops.values())
        if not evaluates or (trained and torch.is_grad_enabled()) or not run.settings.fills_evaluations:
            return 0
        path = run.agreed("rows at ends")
        if not os.path.exists(path):
            affordable = 2 * run.settings.weight_updates // (self._sizes.count_weights() + 1)
            draft = Path(f"{path}.{os.getpid()}")
            draft.write_text(str(max(_FEWEST_ROWS_AT_AN_END, min(affordable, _MOST_ROWS_AT_AN_END))), encoding="ascii")
            with contextlib.suppress(FileExistsError):
                os.link(draft, path)
        rows, size = int(Path(path).read_text(encoding="ascii")), samplers.length_of(dataset.data) or 0
        if run.has_skipped and loop.epochs > _EPOCHS_IN_FULL and 4 * size > rows:
            return 1
        return rows if size > 3 * rows else 0

    def _loop(self, name: Name) -> Loop:
        stack = itertools.islice(traceback.walk_stack(sys._getframe()), _FRAMES_OF_LOOP)
        loop = self._loops.setdefault((name[0], *((frame.f_code, line) for frame, line in stack)), Loop(name))
        loop.epochs += 1
        return loop

    def _iterate(self, original: Callable[[Any], Iterator[Any]], loader: Any) -> Iterator[Any]:
        run = self._run
        if not run.active or isinstance(loader.collate_fn, examples.Keeping):
            return original(loader)
        if self._updates.has_optimizer or run.compares:  # a scan must fork from before its loader starts
            run.end_set_up()
        dataset = self._dataset(loader)
        name, is_stream = (dataset.number, dataset.epochs), isinstance(loader.dataset, IterableDataset)
        loop = self._loop(name)
        loop.is_stream = is_stream
        dataset.epochs, run.epochs, self._pace.calls = dataset.epochs + 1, run.epochs + 1, 0
        self._pace.has_epochs |= not is_stream or name[1] > 0
        for sampler in samplers.inside(loader) if run.has(Repair.SET_EPOCH) else ():
            getattr(sampler, "set_epoch", int)(name[1])
        for work in self.before_pinning if loader.pin_memory else ():
            work()
        sampler_made = next(
            (self._samplers[id(one)][1] for one in samplers.inside(loader) if id(one) in self._samplers), None
        )
        run.note(
            schema.EpochEntry(
                dataset=name[0], number=name[1], site=here(), made=dataset.site, sampler_made=sampler_made
            )
        )
        start = functools.partial(self._start, original, loader, dataset, name, loop)
        if run.trial.scans and any(self._examples.read(rank, name[0], "trains") for rank in range(run.settings.ranks)):
            return LoaderIterator(loader, self._scan.read(loader, name, dataset.latest_site, lambda: start().batches))
        if not self._reads_own(dataset) and (self._examples.has(*name) or (run.has_skipped and loop.trains)):
            dealt = DealtBatches(run, self._examples, self._updates, self._sizes, loader)
            return LoaderIterator(loader, self._deliver(name, loop, self._dealing(dealt, name, loop, start)))
        source = start()
        return LoaderIterator(loader, self._deliver(name, loop, source.get), source.batches)

    def _start(
        self, original: Callable[[Any], Iterator[Any]], loader: Any, dataset: _Dataset, name: Name, loop: Loop
    ) -> OwnBatches:
        run, is_stream = self._run, loop.is_stream
        length = loop.length if is_stream else samplers.length_of(loader)
        is_needless = run.skipping and loop.can_repeat and length is not None and name[1] >= _ORDERS_NOTED
        is_new = not run.has_skipped or loop.epochs <= _EPOCHS_IN_FULL
        # With one process, a later run may store batches that the first did not reach.
        keeps = is_new and (run.settings.first or (run.compares and run.settings.ranks == 1 and not run.has_skipped))
        dataset.source = source = OwnBatches(run, self._examples, name, length, keeps and not is_needless)
        if is_needless:
            return source
        dataset.rows_at_ends, source.is_stream = 0 if is_stream else self._rows_at_ends(dataset, loop), is_stream
        collate = loader.collate_fn
        notes_draws = run.watches_rows and run.world > 1 and loader.num_workers > 0 and not is_stream
        cut = None if run.trial.scans else self._sizes.cut()
        loader.collate_fn = examples.Keeping(collate, loader._auto_collation, run.stored("full"), cut, notes_draws)
        try:
            source.batches = original(loader)
        finally:
            loader.collate_fn = collate
        return source

    def _dealing(
        self, dealt: DealtBatches, name: Name, loop: Loop, start: Callable[[], OwnBatches]
    ) -> Callable[[int, bool], Answer]:
        run, store = self._run, self._examples
        length = store.length(name[0]) or store.length(*loop.first, "end")
        own: list[OwnBatches] = []
        stand_ins = self._stand_ins.setdefault(loop.first, {})
        has_run_out = False

        def stand_in(index: int) -> Answer:
            if length is not None and index >= length:
                return None
            if length is not None and index >= length - store.turns and name == loop.first:
                return dealt.last_of_first_epoch(loop, index)
            if index % store.turns not in stand_ins:
                stand_ins[index % store.turns] = dealt.stand_in(loop, index)
            return copy_tensors(stand_ins[index % store.turns])  # type: ignore[no-any-return]

        def get(index: int, repeats: bool) -> Answer:
            nonlocal has_run_out
            if own:
                return own[0].get(index, repeats)
            if has_run_out:
                run.stop()
            if run.has_skipped and loop.trains:
                return stand_in(index)
            try:
                return dealt.get(name, index)
            except examples.Missing:
                if run.has_skipped:
                    return stand_in(index)
            if run.settings.ranks == 1:
                own.append(start())
                for earlier in range(index):
                    own[0].get(earlier, False)
                return own[0].get(index, repeats)
            # A loader that reads ahead gets a batch that no step will be compared on.
            has_run_out = not run.trial.printed and run.trial.batches[-1] < len(run.trial.batches)
            return dealt.stand_in(loop, index)

        return get

    def _deliver(self, name: Name, loop: Loop, get: Callable[[int, bool], Answer]) -> Iterator[Any]:
        began = self._run.backwards
        try:
            yield from self._batches_of(name, loop, get)
        except GeneratorExit:
            # The script has left the epoch, perhaps to be level with a rank that has fewer batches.
            loop.backwards = self._run.backwards - began
            raise

    def _batches_of(self, name: Name, loop: Loop, get: Callable[[int, bool], Answer]) -> Iterator[Any]:
        run, began, last = self._run, self._run.backwards, None
        for index in itertools.count():
            if not loop.trains and index > 0 and run.backwards > began:
                loop.trains = True
                if run.settings.first:
                    self._examples.write(b"1", name[0], "trains")
            is_short = self._ends_early(loop, index)
            answer = None if is_short else get(index, run.skipping and loop.can_repeat)
            run.repeats_batch = answer is Again and not loop.trains
            if answer is None:
                break
            self._repeats.of_evaluation.begin_batch()
            if isinstance(answer, Kept):
                batch = self._take(name, loop, answer)
                last = copy_tensors(batch) if self._may_repeat(name, loop) else None
            else:
                batch = copy_tensors(loop.batch if loop.trains else last)
            if loop.trains:
                self._left = self._lengths.get(name[0], index + 2) - index - 1
                self._next = loop, index + 1
            self._latest, self._giving, run.has_loader = name, (name, loop), True
            yield batch
        if not is_short:
            loop.length, loop.backwards = index, run.backwards - began
        self._giving, self._left = None, 0 if loop.trains else self._left
        self._next = None if loop.trains else self._next
        run.note(
            schema.EpochEndEntry(
                dataset=name[0], number=name[1], backwards=run.backwards, digests=[], batches=index, is_short=is_short
            )
        )
        for work in self.after_evaluation if name in self._evaluating else ():
            work()

    def _ends_early(self, loop: Loop, index: int) -> bool:
        turns = self._examples.turns if self._run.compares else 1
        can_end = loop.trains and (loop.length is not None or not loop.is_stream) and index % turns == 0
        return can_end and self._pace.ends_epoch(index // turns, loop.backwards // turns)

    def has_given_last_batch(self) -> bool:
        """Of an epoch that dpcheck ends early."""
        return self._next is not None and self._ends_early(*self._next)

    def _may_repeat(self, name: Name, loop: Loop) -> bool:
        return not loop.trains and (
            name in self._evaluating or not torch.is_grad_enabled() or self._calls.all_evaluate()
        )

    def _take(self, name: Name, loop: Loop, kept: Kept) -> Any:
        run = self._run
        self._repeats.of_evaluation.forget()
        run.new_batch_at = run.update
        if not loop.has_batch:
            loop.batch = run.aside(lambda: copy_tensors(kept.batch))
        if run.watches_rows:
            rows = list(map(examples.digest, pickle.loads(kept.packed))) if kept.packed and run.world > 1 else []
            used = pickle.loads(kept.draws) if kept.draws else []
            run.note(
                schema.BatchEntry(
                    dataset=name[0],
                    number=name[1],
                    backwards=run.backwards,
                    digests=rows,
                    draws=[state for state, _ in used],
                    collate_draws=any(in_collate for _, in_collate in used),
                )
            )
        if run.watches and self._updates.has_optimizer:
            run.begin_steps()
        return kept.batch

    def is_inside_epoch(self) -> bool:
        return self._left > 0

    def _place(self) -> tuple[Any, ...]:
        dataset = self._giving[0][0] if self._giving is not None and not self._giving[1].trains else None
        return dataset, *((frame.f_code, frame.f_lineno) for frame in users_frames())

    def before_call(self, trains: bool) -> None:
        run = self._run
        latest, self._latest = self._latest, None
        run.repeats_batch &= not trains
        # The flag stays set, since one batch may take several calls.
        self._calls.evaluates_loader = not trains and (latest is not None or self._calls.evaluates_loader)
        if trains or run.repeats_batch:
            return
        if latest is not None and latest not in self._evaluating:
            self._evaluating.add(latest)
            run.note(schema.EvaluatingEntry(dataset=latest[0], number=latest[1]))
            if run.settings.first:
                self._examples.write(b"1", *latest, "evaluated")
        if (place := self._place()) not in self._steps_of_site and run.watches:
            run.note(schema.EvaluationEntry(site=here()))
        last, count = self._steps_of_site.get(place, (-1, 0))
        if last != run.backwards:
            self._steps_of_site[place] = run.backwards, count + 1 if last + 2 >= run.backwards else 1
        self._in_every_step = self._steps_of_site[place][1] > 2 and place[0] is None

    def _serves_training(self) -> bool:
        return self._in_every_step
