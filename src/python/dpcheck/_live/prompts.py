"""What the user answers to `input()` in the first run, the later runs get too."""

from __future__ import annotations

import builtins
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..virtual_gpu._rebind import around
from .run import Run


def install(run: Run) -> None:
    numbers = itertools.count()

    def ask(original: Callable[..., str], *args: Any) -> str:
        if not run.active:
            return original(*args)
        path = Path(run.settings.store).with_name(f"answer-{os.getenv('RANK', '0')}-{next(numbers)}")
        if not path.exists() and run.has_skipped:
            run.stop()  # nobody would see the question
        if not path.exists():
            path.write_bytes(os.fsencode(original(*args)))
        return os.fsdecode(path.read_bytes())

    around(builtins, "input", ask)
