"""The fork server for Python scenarios: imports torch once, and hands each child over to the engine."""

from __future__ import annotations

import faulthandler
import functools
import gc
import importlib.machinery
import importlib.util
import os
import signal
from collections.abc import Callable
from typing import Any

from . import _import_time, _network, virtual_gpu
from .virtual_gpu._cards import plays_cards


def load_extension() -> Any:
    """Loads the engine's Python extension. Call it after `import torch`."""
    spec = importlib.machinery.PathFinder.find_spec("_native", [os.environ["DPCHECK_ENGINE"]])
    if spec is None or spec.loader is None:
        raise SystemExit("the engine was built for another version of Python; build it again")
    extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    return extension


def _fork(before: Callable[[], None]) -> int:
    before()
    # Frozen objects are never visited, so children neither copy their pages nor spend time on them.
    gc.freeze()
    child = os.fork()
    if child == 0:
        gc.enable()
    return child


def main(arguments: list[str]) -> None:
    real_gpus = arguments[0] == "real"
    # A compiled model is checked as the eager one that it stands for, since compiled code hides its operators.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    _network.install()
    gc.disable()
    _import_time.shorten()
    if not real_gpus or plays_cards():
        virtual_gpu.install(1)
    from ._adapter import dynamo, hooks, scenario  # noqa: F401  # Every child needs them all.

    hooks.install()
    extension = load_extension()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    extension.serve(real_gpus, functools.partial(_fork, dynamo.Demand().meet))
