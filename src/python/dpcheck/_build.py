"""Builds the engine of a pip installation on first use, against the torch that will load it.

`python -m dpcheck._build` does so ahead of time, and prints the prefix where find_package(dpcheck) finds it.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import importlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from ._package import PACKAGE, SetupError

_SOURCES = Path(PACKAGE, "_sources")
_BYTES_PER_JOB = 3 << 30  # a file that includes LibTorch takes up to this much to compile
_LOG_LINES = 40


def installation(python: str) -> Path:
    """The prefix that holds the engine for this interpreter's torch."""
    if not _SOURCES.is_dir():
        raise SetupError(f"{PACKAGE} has no engine: install dpcheck with pip (not with -e), or set DPCHECK_ENGINE")
    torch = _torch_folder(python)
    # One folder for each Python environment, so that a new engine replaces that environment's outdated one.
    home = _cache() / "engines" / _digest(os.fsencode(part) for part in (PACKAGE, torch, os.uname().machine))
    prefix = home / _digest(_ingredients(python, torch))
    if not prefix.is_dir():
        with _lock(home):
            if not prefix.is_dir():
                _build(python, torch, prefix)
    return prefix


def _say(message: str) -> None:
    print(f"dpcheck: {message}", file=sys.stderr, flush=True)


def _cache() -> Path:
    if named := os.environ.get("DPCHECK_CACHE"):
        return Path(named).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dpcheck")


def _torch_folder(python: str) -> Path:
    if python == sys.executable:
        spec = importlib.util.find_spec("torch")
        origin = spec.origin if spec else None
    else:
        question = "import importlib.util as u; print(u.find_spec('torch').origin)"
        origin = subprocess.run([python, "-c", question], capture_output=True, text=True, check=False).stdout.strip()
    if not origin or not Path(origin).with_name("version.py").exists():
        raise SetupError(f"{python} has no torch, and dpcheck never installs one: {python} -m pip install torch")
    return Path(origin).parent


def _digest(parts: Iterator[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


def _ingredients(python: str, torch: Path) -> Iterator[bytes]:
    # Resolved, since one environment's python, python3 and python3.N are the same.
    yield os.fsencode(os.path.realpath(shutil.which(python) or python))
    yield (torch / "version.py").read_bytes()
    for file in sorted(_SOURCES.rglob("*")):
        if file.is_file() and "__pycache__" not in file.parts:
            yield os.fsencode(file)
            yield file.read_bytes()


@contextlib.contextmanager
def _lock(home: Path) -> Iterator[None]:
    try:
        home.mkdir(parents=True, exist_ok=True)
        file = (home / "lock").open("w")
    except OSError as error:
        raise SetupError(f"cannot write to {home} ({error.strerror}): set DPCHECK_CACHE") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say("waiting for another process to build the engine")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _require_packages(python: str) -> None:
    missing = []
    if not os.environ.get("CXX") and not any(map(shutil.which, ("c++", "g++", "clang++"))):
        missing.append("g++")
    if python == sys.executable and not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append(f"python{sysconfig.get_python_version()}-dev")
    if missing:
        raise SetupError(
            "some packages are missing for the engine's build. Run this, then try again:\n"
            f"  sudo apt-get update && sudo apt-get install -y {' '.join(missing)}"
        )


def _tool(name: str, folder_attribute: str) -> str:
    """Finds a tool through the pip package of that name, whose scripts are on PATH only in an active environment."""
    folder = None
    with contextlib.suppress(ImportError, AttributeError):
        folder = getattr(importlib.import_module(name), folder_attribute)
    if found := shutil.which(name, path=folder) or shutil.which(name):
        return found
    raise SetupError(f"{name} is missing: {sys.executable} -m pip install {name}")


@contextlib.contextmanager
def _all_cores() -> Iterator[int]:
    """Lifts the CPU affinity for the build: a launcher binds each rank to a core, and the others only wait."""
    bound = os.sched_getaffinity(0)
    if {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_PROCID"} & os.environ.keys():
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, range(os.cpu_count() or 1))
    try:
        yield len(os.sched_getaffinity(0))
    finally:
        os.sched_setaffinity(0, bound)


def _job_count(cores: int) -> str:
    available = int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024
    return os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(max(1, min(cores, available // _BYTES_PER_JOB)))


def _run(log: Path, *command: str | Path) -> None:
    with log.open("a") as file:
        status = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, check=False).returncode
    if status != 0:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-_LOG_LINES:])
        raise SetupError(f"the engine could not be built. It needs torch 2.11 or newer and C++20. From {log}:\n{tail}")


def _write_command(prefix: Path) -> None:
    """Completes the prefix, for dpcheck::command and for C++ tests."""
    script = prefix / "bin" / "dpcheck"
    script.parent.mkdir(exist_ok=True)
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m dpcheck "$@"\n')
    script.chmod(0o755)


def _build(python: str, torch: Path, prefix: Path) -> None:
    _require_packages(python)
    cmake, ninja = _tool("cmake", "CMAKE_BIN_DIR"), _tool("ninja", "BIN_DIR")
    home = prefix.parent
    tree, staged, log = home / "build", home / "staged", home / "build.log"
    for stale in home.glob("*/"):
        if stale.is_dir():
            shutil.rmtree(stale)
    log.write_text("")
    _say(f"building the engine for the torch in {torch}. This takes some minutes, once. Progress: {log}")
    options = {
        "CMAKE_MAKE_PROGRAM": ninja,
        "CMAKE_PREFIX_PATH": _SOURCES / "json",
        "Python_EXECUTABLE": shutil.which(python) or python,
        "DPCHECK_TORCH_DIR": torch,
        "DPCHECK_BUILD_COMMAND": "OFF",
        "DPCHECK_BUILD_TESTS": "OFF",
    }
    _run(log, cmake, "-S", _SOURCES, "-B", tree, "-GNinja", *(f"-D{name}={value}" for name, value in options.items()))
    with _all_cores() as cores:
        _run(log, cmake, "--build", tree, "--parallel", _job_count(cores))
    _run(log, cmake, "--install", tree, "--prefix", staged)
    _write_command(staged)
    # Renamed last, so that other processes never find a half-built engine.
    staged.rename(prefix)
    shutil.rmtree(tree)


if __name__ == "__main__":
    try:
        print(installation(os.environ.get("DPCHECK_PYTHON") or sys.executable))
    except SetupError as failure:
        _say(str(failure))
        sys.exit(3)
