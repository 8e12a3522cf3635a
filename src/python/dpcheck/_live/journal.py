"""A process's journal, one JSON object a line. An entry comes before its event, which the process may not survive."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from .._schema import JournalEntry


def _line(fields: dict[str, Any]) -> bytes:
    return (json.dumps(fields, ensure_ascii=False) + "\n").encode(errors="replace")


def line_of(entry: JournalEntry) -> bytes:
    return _line({"entry_kind": type(entry).__name__, **vars(entry)})


class Journal:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._states = os.path.join(folder, "states")
        self._descriptors: dict[str, int] = {}
        self._count = 0
        self._letter = "r"
        os.register_at_fork(after_in_child=self._descriptors.clear)

    def _open(self, folder: str, suffix: str, flags: int = 0) -> int:
        return os.open(os.path.join(folder, f"{os.getpid()}{suffix}"), os.O_WRONLY | os.O_CREAT | flags, 0o600)

    def _kept_open(self, folder: str, suffix: str = "", flags: int = 0) -> int:
        if suffix not in self._descriptors:
            self._descriptors[suffix] = self._open(folder, suffix, flags)
        return self._descriptors[suffix]

    def write(self, lines: bytes, suffix: str = ".jsonl") -> None:
        os.write(self._kept_open(self.folder, suffix, os.O_APPEND), lines)

    def read(self) -> bytes:
        self.write(b"")
        return Path(self.folder, f"{os.getpid()}.jsonl").read_bytes()

    def note(self, entry: JournalEntry) -> None:
        self.write(line_of(entry))

    def note_for_replay(self, event: str, **fields: Any) -> None:
        self.write(_line({"event": event, **fields}), ".calls")

    def new_file(self) -> tuple[str, Any]:
        self._count += 1
        return f"{os.getpid()}-{self._count}", open(self._open(self.folder, f"-{self._count}"), "wb")

    def show(self, letter: str) -> str:
        """What the process is doing, for script_watch.h. Returns the letter that it replaces."""
        before, self._letter = self._letter, letter
        self._count += 1
        os.pwrite(self._kept_open(self._states), f"{letter}{self._count:012}\n".encode(), 0)
        return before

    @contextlib.contextmanager
    def waiting(self, letter: str = "w") -> Iterator[None]:
        """Around whatever may wait for another rank."""
        before = self.show(letter)
        try:
            yield
        finally:
            self.show(before)

    def wait_for_others(self, while_in: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and any(letter in while_in for letter in self._letters_of_others()):
            time.sleep(0.02)

    def _letters_of_others(self) -> Iterator[str]:
        for process in os.listdir(self._states):
            if int(process) != os.getpid() and os.path.exists(f"/proc/{process}"):
                with open(os.path.join(self._states, process), encoding="ascii") as file:
                    yield file.read(1)

    @staticmethod
    def flush_streams() -> None:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__):
            with contextlib.suppress(Exception):
                stream.flush()  # type: ignore[union-attr]

    def stop(self) -> NoReturn:
        """Waits to be killed, which no handler of the script's can catch."""
        self.flush_streams()
        # Named semaphores would outlive the process.
        for finalizer in list(getattr(sys.modules.get("multiprocessing.util"), "_finalizer_registry", {}).values()):
            if "SemLock" in getattr(finalizer._callback, "__qualname__", ""):
                finalizer()
        self.show("s")
        while os.path.isdir(self.folder):
            with contextlib.suppress(BaseException):
                time.sleep(1)
        os._exit(0)
