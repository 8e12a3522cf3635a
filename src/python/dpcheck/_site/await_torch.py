"""Runs at the start of every Python of a script, whatever its version, and waits for it to import torch."""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import re
import runpy
import sys

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def _minor(version: str) -> str:
    return ".".join(re.findall(r"\d+", version)[:2])


def _misfit(torch_folder: str) -> str:
    """The engine serves one minor version of Python and of torch."""
    with open(os.path.join(os.environ["DPCHECK_ENGINE"], "versions.txt"), encoding="utf-8") as file:
        python, torch = map(_minor, file.read().split())
    with open(os.path.join(torch_folder, "version.py"), encoding="utf-8") as file:
        own_torch = _minor(file.read().partition("__version__ =")[2])
    only_runs = "DPCHECK_CAPTURE" not in os.environ
    python_fits = _minor(sys.version) == python or (only_runs and _is_supported())
    torch_fits = own_torch == torch or (only_runs and not os.environ["DPCHECK_SCRIPT"].startswith("virtual"))
    if python_fits and torch_fits:
        return ""
    return (
        f"the script uses {sys.executable}, with Python {_minor(sys.version)} and torch {own_torch}, and dpcheck was "
        f"built for Python {python} and torch {torch}: activate the script's environment before you start dpcheck"
    )


def _is_supported() -> bool:
    return tuple(sys.version_info) >= (3, 10)


class _Guard:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        spec = importlib.machinery.PathFinder.find_spec(name) if name == "torch" else None
        why = _misfit(os.path.dirname(spec.origin)) if spec and spec.origin else ""
        if why:
            journals = os.environ["DPCHECK_SCRIPT"].split(" ", 3)[3]
            with open(os.path.join(journals, "refusals"), "a", encoding="utf-8", errors="replace") as file:
                file.write(f"{why}\n")
            os._exit(3)


_is_fork_server = "dpcheck._script" in getattr(sys, "orig_argv", ())
_has_run = any(type(one).__name__ == "_Guard" for one in sys.meta_path)
if "DPCHECK_SCRIPT" in os.environ and not _is_fork_server and not _has_run:
    if _is_supported():
        runpy.run_path(os.path.join(_PACKAGE, "_start.py"))["import_package"]()
        importlib.import_module("dpcheck._script").watch_for_torch()
    if os.environ.get("DPCHECK_OBSERVER") != "watch" or os.environ["DPCHECK_SCRIPT"].startswith("virtual"):
        sys.meta_path.insert(0, _Guard())  # a real job goes on, even if it cannot be watched
