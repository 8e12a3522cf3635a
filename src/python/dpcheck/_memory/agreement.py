"""Ranks must give equally many batches. They agree through files, since not all may come, and never by a collective."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

import torch.distributed as dist

from .._live.observer import Observer

_PATIENCE = 15.0  # seconds


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def agree_on_most(run: Observer, name: str, wanted: int, waits: bool = False) -> int:
    """The first rank to finish decides for all, from the counts that the ranks have written so far."""
    agreed = Path(run.journal.folder, name)
    draft = Path(f"{agreed}.{os.getpid()}.draft")
    Path(f"{agreed}.{os.getpid()}.{wanted}.wish").touch()
    deadline = time.monotonic() + _PATIENCE * waits
    while len(wishes := list(agreed.parent.glob(f"{name}.*.wish"))) < world_size():
        if agreed.exists() or time.monotonic() > deadline:
            break
        time.sleep(0.02)
    draft.write_text(str(max(int(one.suffixes[-2][1:]) for one in wishes)), "ascii")
    with contextlib.suppress(FileExistsError):
        os.link(draft, agreed)
    return int(agreed.read_text("ascii"))
