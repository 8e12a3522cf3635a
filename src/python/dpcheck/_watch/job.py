"""A process of the watched job."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from .._live.observer import Observer
from .._schema import JournalEntry
from .schema import TroubleEntry, WatchSettings


class Job(Observer):
    def __init__(self, folder: str) -> None:
        super().__init__(folder, WatchSettings)
        self.progress = self.backwards = 0
        self.is_capturing = False  # a CUDA graph, which forbids any question to the GPU, from any thread
        self.device = -1  # of its loss
        self.at_first_deed: list[Callable[[], None]] = []

    def take_part(self) -> None:
        """A launcher never does."""
        self.progress += 1
        if not self.takes_part:
            self.takes_part = True
            for work in self.at_first_deed:
                work()

    def note(self, entry: JournalEntry) -> None:
        with contextlib.suppress(OSError):  # the disk is full, or dpcheck has gone
            super().note(entry)

    def harmless(self, work: Callable[..., None]) -> Callable[..., None]:
        """After an error it is not tried again. One of CUDA's stays with the context, so the job meets it next."""
        has_failed = False

        @functools.wraps(work)
        def guarded(*args: Any) -> None:
            nonlocal has_failed
            if self.active and not has_failed:
                try:
                    work(*args)
                except Exception as error:
                    has_failed = True
                    self.note(TroubleEntry(message=f"{work.__name__.strip('_').replace('_', ' ')}: {error!r}"))

        return guarded
