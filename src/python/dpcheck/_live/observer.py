"""A process's part in a run of `memory` or `watch`, whose hooks need no engine."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from .._adapter import errors, frames
from .._schema import JournalEntry, OutcomeEntry, Site
from ..virtual_gpu._rebind import around
from .journal import Journal
from .run import site, site_at


def site_of(places: Iterable[tuple[CodeType, int]]) -> Site:
    """The user's innermost line, or else a library's. It reads no frame's variables, which would keep them alive."""
    by_owner = {frames.owner_of(code.co_filename): (code, line) for code, line in reversed(list(places))}
    place = by_owner.get(frames.Owner.USER) or by_owner.get(frames.Owner.LIBRARY)
    return site_at(*place) if place else None


def here() -> Site:
    return site_of((frame.f_code, line) for frame, line in frames.stack())


class Observer:
    def __init__(self, folder: str, kind_of_settings: Callable[..., Any]) -> None:
        with open(os.path.join(folder, "settings.json"), encoding="utf-8") as file:
            self.settings = kind_of_settings(**json.load(file))
        self.journal = Journal(folder)
        self.active = True  # not in a loader's worker, nor after the end
        self.takes_part = False
        self.update = 0
        self.at_finish: list[Callable[[], None]] = []
        self._rank = int(os.getenv("RANK", "0")) if os.getenv("RANK", "").isdigit() else 0

    @property
    def rank(self) -> int:
        if dist.is_available() and dist.is_initialized():
            self._rank = dist.get_rank()
        return self._rank

    def set_active(self, active: bool) -> None:
        self.active = active

    def begin_as_fork(self) -> None:
        self.active = True

    def note(self, entry: JournalEntry) -> None:
        entry.update = self.update
        self.journal.note(entry)

    def finish(self, error: BaseException | None = None, stopped: bool = False) -> None:
        """Only the first call counts."""
        if not self.active:
            return
        for work in self.at_finish if self.takes_part else ():
            work()
        self.active = False
        version = torch.__version__.partition("+")[0]
        end = OutcomeEntry(rank=self.rank, takes_part=self.takes_part, stopped=stopped, torch=version)
        if error is not None:
            end.is_out_of_memory, message, trace, place, _ = errors.explain(error, error.__traceback__)
            end.message, end.traceback, end.site = message.decode(), trace.decode(), site(place)
        self.note(end)

    def stop(self) -> NoReturn:
        self.finish(stopped=True)
        self.journal.stop()


class LoaderIterator:
    """An iterator that is not a generator, since scripts ask a loader's for its length."""

    def __init__(self, loader: Any, batches: Iterator[Any], own: Any = None) -> None:
        self._loader, self._batches, self._own = loader, batches, own

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_own"), name)

    def __iter__(self) -> LoaderIterator:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


def around_epochs(iterate: Callable[..., Any]) -> None:
    """Of every DataLoader, also one that makes iterators of its own, as torchdata's does."""

    def hook_subclass(kind: Any, /, **options: Any) -> None:
        super(DataLoader, kind).__init_subclass__(**options)  # type: ignore[misc]
        if {"__iter__", "_get_iterator"} <= vars(kind).keys():
            around(kind, "__iter__", iterate)

    around(DataLoader, "__iter__", iterate)
    DataLoader.__init_subclass__ = classmethod(hook_subclass)  # type: ignore[assignment, method-assign]
