"""Prepares a process of the script before it imports torch, and hooks it after."""

from __future__ import annotations

import os

from .. import _import_time

if os.environ["DPCHECK_SCRIPT"].startswith("virtual"):
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # virtual GPUs generate no code
_import_time.shorten()


def begin(folder: str) -> None:
    from .._adapter import frames
    from .._live import failures, nodes
    from .._live.observer import Observer
    from . import checkpoints, norms
    from .course import Course
    from .history import History, Meter
    from .schema import MemorySettings

    frames.in_script = True
    run = Observer(folder, MemorySettings)
    if run.settings.predicts and not run.settings.computes:
        checkpoints.install()
        norms.install()
    Course(run, History(run) if run.settings.predicts else Meter())
    nodes.install(run)
    failures.install(run, [])
