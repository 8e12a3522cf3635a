"""Notes each step of a learning-rate scheduler."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from torch.optim import lr_scheduler

from .._schema import Repair, ScheduleEntry
from ..virtual_gpu._rebind import around
from .run import Run, here


def install(run: Run) -> None:
    stepping: list[Any] = []  # one may step another
    counts: collections.Counter[int] = collections.Counter()

    def step(original: Callable[..., Any], scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        if not run.watches or stepping or run.step <= 0 or getattr(scheduler, "_is_initial", False):
            return original(scheduler, *args, **kwargs)
        counts[id(scheduler)] += 1
        if counts[id(scheduler)] % int(run.trial.repairs.number(Repair.SLOW_SCHEDULE) or 1) != 0:
            return None
        if not run.skipping:
            run.note(ScheduleEntry(site=here()))
        stepping.append(scheduler)
        try:
            return original(scheduler, *args, **kwargs)
        finally:
            stepping.pop()

    for kind in list(vars(lr_scheduler).values()):
        if isinstance(kind, type) and issubclass(kind, lr_scheduler.LRScheduler) and "step" in vars(kind):
            around(kind, "step", step)
