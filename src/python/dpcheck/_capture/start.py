"""Prepares a process of the script before its first line. Nothing here imports torch."""

from __future__ import annotations

import json
import os
import random
import sys
import zlib
from collections.abc import Callable
from types import ModuleType

from ..virtual_gpu._rebind import when_imported
from . import tracebacks
from .journal import Journal


def _own_seed(seed: int) -> int:
    """A script that sets no seed gets one, so that a bundle replays. Ranks must still draw unlike each other."""
    processes = sys.modules.get("multiprocessing")
    name = processes.current_process().name if processes else "MainProcess"
    return zlib.crc32(repr((seed, name, sys.argv[1:], os.getenv("RANK"), os.getenv("LOCAL_RANK"))).encode())


def prepare(folder: str) -> Callable[[ModuleType], None]:
    """Returns what must be done once torch is imported."""
    with open(os.path.join(folder, "settings.json"), encoding="utf-8") as file:
        settings = json.load(file)
    journal = Journal(folder)
    tracebacks.install()
    # A compiled model runs as the eager one that it stands for, since compiled code hides its calls.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    when_imported("numpy.random", lambda module: module.seed(_own_seed(settings["seed"])))
    unseeded = random.getstate()

    def with_torch(torch: ModuleType) -> None:
        from . import hooks

        if random.getstate() == unseeded:
            random.seed(_own_seed(settings["seed"]))
        torch.manual_seed(_own_seed(settings["seed"]))
        hooks.install(journal, settings)

    return with_torch
