"""The folder that holds whatever dpcheck installs or builds, and the locks on it."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from .._package import SetupError


def say(message: str) -> None:
    print(f"dpcheck: {message}", file=sys.stderr, flush=True)


def folder() -> Path:
    if named := os.environ.get("DPCHECK_CACHE"):
        return Path(named).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dpcheck")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def fingerprint(*roots: Path) -> str:
    """Changes with every file there but Python's, which is not compiled."""
    files = sorted(file for root in roots for file in (root, *root.rglob("*")) if file.suffix not in (".py", ".pyc"))
    return digest(*((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()))


@contextlib.contextmanager
def lock(name: str) -> Iterator[None]:
    """Ranks that start together take turns."""
    try:
        (folder() / "locks").mkdir(parents=True, exist_ok=True)
        file = (folder() / "locks" / name).open("w")
    except OSError as error:
        raise SetupError(f"cannot write to {folder()} ({error.strerror}): set DPCHECK_CACHE") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another process to finish the set-up")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
