"""One process's part in one run of the script: its trial, its steps so far, and its end."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import traceback
import types
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import torch

from .. import _schema as schema
from .._adapter import draws, errors, frames
from .._adapter.trial import Trial
from .._schema import Repair, Site
from .._worker import load_extension
from ..virtual_gpu import _libraries
from .journal import Journal
from .progress import Progress

_TIME_FOR_OTHER_RANKS = 5.0


def site(place: frames.Place | None) -> Site:
    return None if place is None else [place[0].decode(errors="replace"), *place[1:]]


def here() -> Site:
    return site(frames.here())


def site_at(code: types.CodeType, line: int) -> Site:
    return [frames.file_of(code.co_filename), line, code.co_name, ""]


def users_frames() -> list[types.FrameType]:
    """Innermost first."""
    return [frame for frame, _ in traceback.walk_stack(sys._getframe()) if frames.owner(frame) is frames.Owner.USER]


class _Watched:
    """Stands for an object, and keeps the names that are read of it."""

    def __init__(self, target: object, read: set[str]) -> None:
        self._target, self._read = target, read

    def __getattr__(self, name: str) -> Any:
        self._read.add(name)
        return vars(self).setdefault(name, getattr(self._target, name))


class Run:
    """Its hooks exist before it begins, since a fork server installs them once for many runs."""

    journal: Journal
    settings: schema.RunSettings
    trial: Trial
    engine: Any
    session: Any

    def __init__(self) -> None:
        self.native = load_extension()
        self.observer = types.SimpleNamespace(here=frames.here, variable_name=frames.variable_name, stop=self.stop)
        self.active = False  # not in a fork server or a loader's worker, nor after the end
        self.rank, self.world = 0, 1
        self.step = -1  # counts the updates that are computed
        self.update = 0  # and this those that are skipped too
        self.dropped = 0  # steps that a loss scaler has left out. A run that is compared counts them as updates.
        self.skipping = False  # in this round: see pace.py
        self.has_skipped = False
        self.repeats_batch = False  # an evaluation has just been given the batch before once more
        self.new_batch_at = -1  # the last update before which a loader gave a batch that it did not repeat
        self.meetings = 0  # collectives of the whole world so far, each of which orders the ranks
        self.collectives = 0  # of any group
        self.epochs = 0
        self.rows_of_update: list[int] = []  # that the first layer has been given
        self.backwards = 0
        self.in_call = False  # of a model; not for each thread, since replicas run in threads of their own
        self.in_step = False  # of an optimiser
        self.has_loader = False  # that has given a batch
        self.takes_part = False
        self.progress = Progress()
        self.settings_read: set[str] = set()
        self.is_set_up = False
        self.after_set_up: list[Callable[[], None]] = []
        self.at_begin: list[Callable[[], None]] = []
        self.at_first_step: list[Callable[[], None]] = []
        self.at_finish: list[Callable[[], None]] = []
        self._finishing = threading.Lock()

    def begin(self, folder: str) -> None:
        with open(os.path.join(folder, "settings.json"), encoding="utf-8") as file:
            settings = schema.RunSettings(**json.load(file))
        self.settings = typing.cast(schema.RunSettings, _Watched(settings, self.settings_read))
        self.journal = Journal(folder)
        self.engine = self.native.start_live_run(os.fsencode(folder), self.observer, self.settings.ranks > 1)
        self.session = self.engine.session()
        self.trial = Trial.of(self.session)
        for work in self.at_begin:
            work()
        self.set_active(True)

    def begin_as_fork(self) -> None:
        self.begin(os.environ["DPCHECK_CAPTURE"])

    def resume(self, folder: str, entries: bytes) -> None:
        """In the fork of a snapshot, which takes over the journal entries of its set-up."""
        os.environ["DPCHECK_CAPTURE"], set_up = folder, self.engine
        self.begin(folder)
        self.engine.take_over(set_up)
        self.journal.write(entries)

    def end_set_up(self) -> None:
        """Where the loop first asks for data, or calls a model."""
        if not self.is_set_up:
            self.is_set_up = True
            for work in self.after_set_up:
                work()

    def set_active(self, active: bool) -> None:
        self.active = active
        self.native.intercept(active)

    @property
    def watches(self) -> bool:
        return self.active and self.trial.watch

    @property
    def watches_rows(self) -> bool:
        """After skipping, the rows are no longer the script's."""
        return self.watches and not self.has_skipped

    @property
    def compares(self) -> bool:
        return self.active and not self.trial.watch

    @property
    def shards(self) -> bool:
        """It is compared piece by piece, and not by its tensors as they are."""
        return self.compares and self.trial.sharded

    @property
    def has_new_batch(self) -> bool:
        """A loader may read one ahead."""
        return self.update <= self.new_batch_at + 2

    def has(self, repair: Repair) -> bool:
        return self.active and repair in self.trial.repairs

    def has_at(self, repair: Repair, place: Callable[[], Site]) -> bool:
        applied = self.trial.repairs.get(repair) if self.active else None
        return applied is not None and (place() or [])[:2] == [applied.file, applied.line]

    def note(self, entry: schema.JournalEntry) -> None:
        entry.step, entry.update = self.step, self.update
        self.journal.note(entry)

    def stored(self, *name: object) -> str:
        """A path that all runs share."""
        return os.path.join(self.settings.store, "-".join(map(str, name)))

    def agreed(self, *name: object) -> str:
        """The same, for a small file by which the ranks agree while they run. Other hosts get it at once."""
        return os.path.join(self.settings.store, "agreed", "-".join(map(str, name)))

    def aside(self, work: Callable[[], Any]) -> Any:
        """Without the trial's interceptors."""
        return self.session.aside(work)

    def mute(self) -> None:
        """What the script prints from here on is not what it would print by itself."""
        if self.settings.first:
            with contextlib.suppress(FileExistsError):
                Path(self.stored("pretends")).touch(exist_ok=False)  # what is written after it may reach no cache
            self.journal.flush_streams()
            with open(os.devnull, "wb") as nowhere:
                for descriptor in (1, 2):
                    os.dup2(nowhere.fileno(), descriptor)

    def begin_steps(self) -> None:
        if self.step >= 0:
            return
        self.end_set_up()
        self.step, self.takes_part = 0, True
        self.engine.begin_steps()
        self.journal.show("r")
        if self.trial.float64:
            torch.set_default_dtype(torch.float64)
        for work in self.at_first_step:
            work()

    def set_constant_draws(self, on: bool) -> bool:
        """Returns whether they were."""
        before, on = draws.on_draw is not None, on and self.compares
        self.engine.set_constant_draws(on)
        draws.hold(self.session.drew_random if on else None, self.trial.repairs.number(Repair.OTHER_DRAWS))
        return before

    @contextlib.contextmanager
    def constant_draws(self) -> Iterator[None]:
        """The generators are put back, since how much a model draws depends on its rows."""
        if not self.compares:
            yield
            return
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        before = self.set_constant_draws(True)
        try:
            with torch.random.fork_rng(gpus):
                yield
        finally:
            self.set_constant_draws(before)

    def finish(self, error: BaseException | None = None, stopped: bool = False) -> None:
        """Only the first call counts."""
        if not self.active or not self._finishing.acquire(blocking=False):
            return
        sys.settrace(None)
        self.set_constant_draws(False)
        self.set_active(False)
        told = None if error is None else errors.explain(error, error.__traceback__)
        end = schema.EndEntry() if self.takes_part else schema.FailedEntry()
        if error is not None:
            self.progress.describe(error, end)
        if not self.takes_part:
            if told is not None:
                end.message, end.site = told[1].decode(), site(told[3])
                self.note(end)
            return
        for work in self.at_finish:
            work()
        end.stopped, end.torch, end.hidden = stopped, torch.__version__.partition("+")[0], sorted(_libraries.hidden)
        end.gives_up, end.stand_ins = self.progress.gives_up, sorted(_libraries.stand_ins)
        self.note(end)
        self.engine.finish(told, stopped)
        if told is not None and not self.settings.first:
            self.journal.stop()
        if told is not None:
            # A launcher ends the other ranks as soon as this one has, and their replies are wanted too.
            self.journal.show("e")
            self.journal.wait_for_others("rwd", _TIME_FOR_OTHER_RANKS)

    def stop(self) -> NoReturn:
        # A collective in a `finally` may be only the sign of the exception that is passing through.
        passing = sys.exc_info()[1]
        self.finish(passing if isinstance(passing, Exception) else None, stopped=True)
        self.journal.stop()
