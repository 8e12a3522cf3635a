"""Takes a script through the batches that decide its peak.

Note [The course of a memory run]
A loader is scanned when its first epoch begins. The epoch then gives the first batch until the optimiser has its state,
the epoch's largest batches, and the first batch over and over, which shows what grows. Then it ends early. Later epochs
are shorter still, so evaluations, saves and the script's end are reached. A mark in the journal begins each batch.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import pickle
import time
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._live.observer import LoaderIterator, Observer, around_epochs, here
from .._live.repeats import copy_tensors
from .._live.samplers import length_of
from .._torch_names import Hook, LightningHook
from .agreement import agree_on_most, world_size
from .history import Meter
from .keeper import Keeper
from .scan import Epoch, Sized, scan
from .schema import LoaderScanEntry, MarkEntry, Moment

_FIRST_BATCHES = 3
_MOST_ACCUMULATED = 1024
_MOST_AHEAD = 256
_MOST_EXTREMES = 4
_FEWEST_REPEATS = 4
_FEWEST_OF_GROWTH = 10
_MOST_REPEATS = 1100  # past the usual intervals of evaluations and saves
_SECONDS_OF_REPEATS = 4.0
_SECONDS_OF_GROWTH = 20.0
_SECONDS_TO_END = 8.0

_Batches = Iterator[tuple[Moment, Sized]]


@dataclasses.dataclass
class _Loader:
    number: int
    epoch: Epoch | None = None
    extremes: int | None = None
    starts: int = 0
    epochs: dict[bool, int] = dataclasses.field(default_factory=dict)  # that have ended, by whether they trained


class Course:
    def __init__(self, run: Observer, meter: Meter) -> None:
        self._run, self._meter = run, meter
        self._loaders: dict[tuple[Any, ...], _Loader] = {}
        self._backwards = self._calls = 0
        self._got_on = 0, time.monotonic()  # the update and the time at which an epoch last gave a second batch
        self._has_model = self._is_last_batch = False
        self._deadline: float | None = None
        self._updates: Iterator[None] | None = None  # of a script without a loader
        around_epochs(self._iterate)
        Hook.BACKWARD.wrap(self._backward)
        Hook.MODULE_CALL.wrap(self._call)
        torch.nn.modules.module.register_module_parameter_registration_hook(self._note_model)
        register_optimizer_step_post_hook(self._after_step)
        for hook in LightningHook:
            hook.wrap(self._validates)
        if run.settings.keeps_gradients:
            for clearing in (Hook.ZERO_GRADIENTS, Hook.MODULE_ZERO_GRADIENTS):
                clearing.wrap(lambda original, owner, *_, **__: original(owner, set_to_none=False))
        run.at_finish.append(lambda: self._mark(MarkEntry(moment=Moment.END)))

    def _note_model(self, *_: Any) -> None:
        self._has_model = self._run.takes_part = True

    def _backward(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._backwards += 1
        original(*args, **kwargs)

    def _call(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            self._calls += 1
        return original(*args, **kwargs)

    def _validates(self, original: Callable[..., bool], loop: Any, *args: Any, **kwargs: Any) -> bool:
        """Lightning validates by the count of batches, which an epoch that ends early never reaches."""
        is_due, self._is_last_batch = self._is_last_batch and loop.trainer.enable_validation, False
        return original(loop, *args, **kwargs) or is_due

    def _mark(self, mark: MarkEntry) -> None:
        mark.backwards, mark.rank, self._run.takes_part = self._backwards, self._run.rank, True
        self._meter.fill_in(mark)
        self._run.note(mark)
        self._run.journal.show("r")

    def _after_step(self, *_: Any) -> None:
        run = self._run
        run.update += run.active
        # A script may go round batches that it has kept, or take only the first of each epoch.
        update, then = self._got_on
        if (
            run.active
            and self._loaders
            and run.update > update + _MOST_AHEAD // 8
            and time.monotonic() > then + _SECONDS_TO_END
        ):
            run.stop()
        if not run.active or self._loaders:
            return
        self._updates = self._updates or self._repeats(-1)
        self._mark(MarkEntry(moment=Moment.REPEAT if run.update > 1 else Moment.FIRST, batch=run.update))
        if run.update > 1 and next(self._updates, self) is self:
            run.stop()

    def _iterate(self, original: Callable[[Any], Iterator[Any]], loader: Any) -> Iterator[Any]:
        # What is read before there is a model, such as a vocabulary, may decide the model's size.
        if not self._run.active or not self._has_model:
            return original(loader)
        # Scripts make their loaders, and even their data sets, anew for each epoch.
        key = str(here()), type(loader.dataset), length_of(loader.dataset), loader.batch_size, torch.is_grad_enabled()
        if key not in self._loaders:
            # Not by their order, since one rank may use a loader that the others do not.
            name = key[0], key[1].__qualname__, key[4]
            alike = sum((other[0], other[1].__qualname__, other[4]) == name for other in self._loaders)
            self._loaders[key] = _Loader(zlib.crc32(repr((name, alike)).encode()) >> 1)
        known = self._loaders[key]
        known.epoch = known.epoch or self._scan(known.number, loader, lambda: original(loader))
        return LoaderIterator(loader, self._give(known, known.epoch) if known.epoch else iter(()))

    def _scan(self, number: int, loader: Any, start: Callable[[], Iterator[Any]]) -> Epoch | None:
        run, settings = self._run, self._run.settings
        # A script may size its batches by the number of GPUs.
        stored = Path(settings.store, f"epoch-{world_size()}-{torch.cuda.device_count()}-{run.rank}-{number}")
        epoch = pickle.loads(stored.read_bytes()) if stored.exists() else scan(loader, start)
        if epoch is None:
            return None
        with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):  # then each run scans
            if not stored.exists():
                stored.write_bytes(pickle.dumps(epoch))
        run.note(
            LoaderScanEntry(
                loader=number,
                batches=epoch.batches,
                scanned=epoch.scanned,
                usual_length=epoch.usual_length,
                site=here(),
            )
        )
        if number == settings.loader:
            tried = epoch.resized(loader.collate_fn, settings.rows, settings.length)
            return dataclasses.replace(epoch, first=tried, worst=[], possible=None)
        return epoch

    def _give(self, loader: _Loader, epoch: Epoch) -> Iterator[Any]:
        began = self._backwards
        for moment, one in itertools.islice(self._plan(loader, epoch), epoch.batches if epoch.batches > 0 else None):
            self._mark(
                MarkEntry(moment=moment, loader=loader.number, batch=one.number, rows=one.count, length=one.sizes[1])
            )
            yield copy_tensors(one.batch)
            self._got_on = self._run.update, time.monotonic()
        self._mark(MarkEntry(moment=Moment.END, loader=loader.number))
        trains = self._backwards > began
        loader.epochs[trains] = loader.epochs.get(trains, 0) + 1
        if loader.number == self._run.settings.loader and (trains or self._run.update > 0):
            self._run.stop()
        if trains and self._deadline is not None and time.monotonic() > self._deadline:
            self._run.stop()
        if trains and self._deadline is None:
            self._deadline = time.monotonic() + _SECONDS_TO_END

    def _extremes(self, loader: _Loader, epoch: Epoch) -> list[tuple[Moment, Sized]]:
        """Equally many on all ranks."""
        run = self._run
        own = [(Moment.WORST, one) for one in epoch.worst if one.number > 0]
        own += [(Moment.POSSIBLE, epoch.possible)] if epoch.possible and run.settings.predicts else []
        if loader.extremes is None:
            # One rank may evaluate alone, and must not wait for the others.
            wanted = len(own) if torch.is_grad_enabled() or world_size() == 1 else _MOST_EXTREMES
            loader.extremes = agree_on_most(run, f"extremes-{loader.number}", wanted, torch.is_grad_enabled())
        return (own + [(Moment.FIRST, epoch.first)] * loader.extremes)[: loader.extremes]

    def _warm_up(self, first: Sized, most: int) -> Generator[tuple[Moment, Sized], None, int]:
        """Returns how many batches the script takes before it calls a model, as Trainer does for an update."""
        calls, ahead = self._calls, 0
        while self._calls == calls and ahead < min(most, _MOST_AHEAD):
            yield Moment.FIRST, first
            ahead += 1
        yield Moment.FIRST, first
        return ahead if self._calls > calls else 1

    def _plan(self, loader: _Loader, epoch: Epoch) -> _Batches:
        run, first, extremes = self._run, epoch.first, self._extremes(loader, epoch)
        room = epoch.batches - 3 * len(extremes) if epoch.batches > 0 else _MOST_ACCUMULATED
        loader.starts += 1
        if room < _FIRST_BATCHES or (loader.starts > _FIRST_BATCHES and not loader.epochs):  # or it takes only one
            worst = [(Moment.WORST, one) for one in epoch.worst] or [(Moment.FIRST, first)]
            yield from itertools.islice(itertools.cycle(worst), loader.starts, _MOST_ACCUMULATED)
            return
        backwards, updates = self._backwards, run.update
        ahead = yield from self._warm_up(first, room - 1)
        trains = self._backwards > backwards
        epochs, count = loader.epochs.get(trains, 0), ahead + 1
        while epochs == 0 and trains and run.update == updates and count < min(room, _MOST_ACCUMULATED):
            yield Moment.FIRST, first
            count += 1
        accumulates = trains and run.update - updates < count - 1
        for extreme in extremes if epochs == 0 else extremes[:1] if epochs == 1 else ():
            if accumulates and run.update != updates:
                yield Moment.FIRST, first  # so that gradients are held
            yield extreme
            updates = run.update
            yield from [(Moment.AFTER, first)] * ahead
        if epochs == 0 and run.settings.loader < 0:
            for _ in self._repeats(loader.number, ahead):
                yield from [(Moment.REPEAT, first)] * ahead
        elif epochs == 0 and accumulates:
            yield from [(Moment.FIRST, first)] * 2
        self._is_last_batch = trains
        yield Moment.FIRST, first

    def _repeats(self, number: int, batches: int = 1) -> Iterator[None]:
        began, count = time.monotonic(), _FEWEST_REPEATS
        held: list[int] = []
        keeper = Keeper(self._run, number)
        grows = Path(self._run.journal.folder, f"grows-{number}")
        while len(held) < count:
            held.append(self._meter.held())
            if 2 < len(held) <= _FEWEST_OF_GROWTH and held[0] < held[1] < held[2]:
                grows.touch()
                keeper.look()
            yield
            if len(held) == _FEWEST_REPEATS:
                seconds, fewest = (
                    (_SECONDS_OF_GROWTH, _FEWEST_OF_GROWTH) if grows.exists() else (_SECONDS_OF_REPEATS, 0)
                )
                affordable = int(seconds * len(held) / (time.monotonic() - began - keeper.seconds))
                count = agree_on_most(
                    self._run, f"repeats-{number}", max(min(affordable, _MOST_REPEATS // batches), fewest)
                )
