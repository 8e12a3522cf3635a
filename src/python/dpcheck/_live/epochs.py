"""Epochs without a DataLoader: a `for` over the script's own list or range, which is longer on one GPU.

The reference takes the rows of all ranks in each update, so it must leave that loop where they do. In a copy of the
source the loop's iterable passes through here.
"""

from __future__ import annotations

import ast
import builtins
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .._schema import EpochLoopEntry
from .conditions import enclosing, with_calls
from .run import Run, site_at, users_frames


class Epochs:
    def __init__(self, run: Run) -> None:
        self._run = run
        vars(builtins)["_dpcheck_epoch"] = self._iterate

    def before_step(self, _: Any) -> None:
        run = self._run
        if not run.settings.first or run.step > 0 or run.rank > 0 or run.world == 1 or run.has_loader:
            return
        for frame in users_frames():
            if loops := enclosing(frame, (ast.For, ast.While)):
                if isinstance(loops[-1], ast.For):
                    copy = Path(run.stored("source", "epochs"))
                    copy.write_bytes(with_calls(frame.f_code.co_filename, [(loops[-1].iter, "_dpcheck_epoch(")]))
                    run.note(EpochLoopEntry(site=site_at(frame.f_code, loops[-1].lineno), copy=str(copy)))
                return

    def _iterate(self, items: Iterable[Any]) -> Iterator[Any]:
        run, began = self._run, self._run.update
        for item in items:
            yield item
            is_reference = run.compares and run.settings.reference_ranks
            if is_reference and run.update > began and os.path.exists(run.stored("epoch end", run.update)):
                return
        if run.compares and not run.settings.reference_ranks and run.rank == 0 and run.update > began:
            Path(run.stored("epoch end", run.update)).touch()
