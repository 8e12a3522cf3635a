"""Finds the compiled parts. Every start of the `dpcheck` script passes through here, so it imports little.

This package lies either inside an engine (lib/dpcheck/python of a build tree or of `cmake --install`), or in
site-packages, with the command in `_bin`, ready engines in `_engines` and their sources in `_sources`.
"""

from __future__ import annotations

import os
import sys

from ._package import PACKAGE, SetupError


def _ready_engine() -> str | None:
    if named := os.environ.get("DPCHECK_ENGINE"):
        return named
    around = os.path.dirname(os.path.dirname(PACKAGE))
    return around if os.path.exists(os.path.join(around, "python.txt")) else None


def command() -> list[str]:
    """The start of a command line that runs the compiled command."""
    if named := os.environ.get("DPCHECK"):
        return [named]
    candidates = [os.path.join(PACKAGE, "_bin", "dpcheck")]
    if engine := _ready_engine():
        candidates.append(os.path.normpath(os.path.join(engine, "..", "..", "bin", "dpcheck")))
    for candidate in candidates:
        if os.path.exists(candidate):
            return [candidate]
    raise SetupError(f"{PACKAGE} has no compiled command: install dpcheck with pip (not with -e), or set DPCHECK")


def environment() -> dict[str, str]:
    """This process's environment, with the engine and the interpreter for workers. It builds the engine if need be."""
    python = os.environ.get("DPCHECK_PYTHON") or sys.executable
    engine = _ready_engine()
    if engine is None:
        from . import _build

        engine = str(_build.installation(python) / "lib" / "dpcheck")
    return {**os.environ, "DPCHECK_ENGINE": engine, "DPCHECK_PYTHON": python}
