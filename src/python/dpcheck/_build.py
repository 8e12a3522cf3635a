"""Provides the engine of a pip installation on first use: a ready one if it fits the torch, or else by compiling.

`python -m dpcheck._build` does so ahead of time, and prints the prefix where find_package(dpcheck) finds it.
"""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from pathlib import Path

from ._package import PACKAGE, SetupError
from ._setup import cache, compiler, ready_engines
from ._setup.interpreter import OLDEST_TORCH, Interpreter, Torch, inspect

_SOURCES = Path(PACKAGE, "_sources")


def installation(python: str) -> Path:
    """The prefix that holds the engine for this interpreter's torch."""
    if not _SOURCES.is_dir():
        raise SetupError(f"{PACKAGE} has no engine: install dpcheck with pip (not with -e), or set DPCHECK_ENGINE")
    interpreter = inspect(python)
    if interpreter is None or (torch := interpreter.torch) is None:
        raise SetupError(f"{python} has no torch, and dpcheck never installs one: {python} -m pip install torch")
    if torch.minor < OLDEST_TORCH:
        raise SetupError(
            "{} has torch {}, and dpcheck needs {}.{} or newer".format(python, torch.version, *OLDEST_TORCH)
        )
    # One folder for each Python environment, so that a new engine replaces that environment's outdated one.
    home = cache.folder() / "engines" / cache.digest(PACKAGE, torch.folder, os.uname().machine)
    prefix = home / cache.digest(interpreter.abi, torch.build, cache.fingerprint(_SOURCES, ready_engines.FOLDER))
    if not prefix.is_dir():
        with cache.lock(home.name):
            if not prefix.is_dir():
                _provide(interpreter, torch, prefix)
    return prefix


def _provide(python: Interpreter, torch: Torch, prefix: Path) -> None:
    shutil.rmtree(prefix.parent, ignore_errors=True)
    staged = prefix.with_name("staged")
    if why := ready_engines.misfit(python, torch):
        _compile(python, torch, staged, why)
    else:
        ready_engines.unpack(python, torch, staged)
    # For dpcheck::command, and for C++ tests.
    script = staged / "bin/dpcheck"
    script.parent.mkdir(exist_ok=True)
    # By its path: a copy of the package on PYTHONPATH, which has no command, would call this script for ever.
    start = (
        f"import runpy, sys; sys.path[0] = {os.path.dirname(PACKAGE)!r}; runpy.run_module('dpcheck', None, '__main__')"
    )
    script.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", start])} "$@"\n')
    script.chmod(0o755)
    staged.rename(prefix)  # last, so that other processes never find half an engine


def _compile(python: Interpreter, torch: Torch, prefix: Path, why: str) -> None:
    if missing := python.missing_packages():
        raise SetupError(
            f"the engine has to be compiled, since {why}. Run this, then try again:\n"
            f"  sudo apt-get update && sudo apt-get install -y {' '.join(missing)}"
        )
    cache.say(f"building the engine, since {why}. This takes some minutes, once.")
    compiler.use_build_tools(python)
    tree = prefix.with_name("build")
    compiler.configure(
        _SOURCES,
        tree,
        CMAKE_PREFIX_PATH=_SOURCES / "json",
        Python_EXECUTABLE=python.path,
        DPCHECK_TORCH_DIR=torch.folder,
        DPCHECK_BUILD_COMMAND="OFF",
        DPCHECK_BUILD_TESTS="OFF",
    )
    compiler.build(tree)
    compiler.install(tree, prefix)
    shutil.rmtree(tree)


if __name__ == "__main__":
    try:
        print(installation(os.environ.get("DPCHECK_PYTHON") or sys.executable))
    except SetupError as failure:
        cache.say(str(failure))
        sys.exit(3)
