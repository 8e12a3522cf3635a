"""Under `dpcheck exec`, every Python process starts here, and gets its GPUs when it first imports torch."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import runpy
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    runpy.run_path(os.path.join(_FOLDER, "await_torch.py"))
    # This module shadows the installation's own sitecustomize, so run that too.
    own = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if own is not None and own.loader is not None:
        own.loader.exec_module(importlib.util.module_from_spec(own))


_start()
