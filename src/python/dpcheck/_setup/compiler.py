"""Configures and builds a CMake tree."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from . import steps
from .interpreter import Interpreter

_BYTES_PER_JOB = 3 << 30  # a file that includes LibTorch takes up to this much to compile
_OLDEST_CMAKE = [3, 25]


def use_build_tools(python: Interpreter) -> None:
    """Puts a recent CMake, and ninja or make, on the PATH."""
    cmake = shutil.which("cmake")
    banner = subprocess.run([cmake, "--version"], capture_output=True, text=True, check=False).stdout if cmake else ""
    if list(map(int, re.findall(r"\d+", banner)[:2])) < _OLDEST_CMAKE:
        os.environ["PATH"] = f"{python.modules('cmake>=3.25') / 'cmake/data/bin'}:{os.environ['PATH']}"
    if not shutil.which("ninja") and not shutil.which("make"):
        os.environ["PATH"] += f":{python.modules('ninja>=1.11.1.2') / 'bin'}"


def job_count() -> int:
    """One for each core, as far as memory goes."""
    available = int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024
    return max(1, min(len(os.sched_getaffinity(0)), available // _BYTES_PER_JOB))


@contextlib.contextmanager
def _all_cores() -> Iterator[None]:
    """A launcher binds each rank to a core, and the other ranks only wait for this one."""
    bound = os.sched_getaffinity(0)
    if {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_PROCID"} & os.environ.keys():
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, range(os.cpu_count() or 1))
    try:
        yield
    finally:
        os.sched_setaffinity(0, bound)


def configure(sources: Path, tree: Path, **options: object) -> None:
    generator = ["-GNinja"] if shutil.which("ninja") and not (tree / "CMakeCache.txt").exists() else []
    definitions = (f"-D{name}={value}" for name, value in options.items())
    steps.run("configuring", tree / "configure.log", "cmake", "-S", sources, "-B", tree, *generator, *definitions)


def build(tree: Path, target: str = "all") -> None:
    with _all_cores():
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(job_count())
        steps.run("building", tree / "build.log", "cmake", "--build", tree, "--target", target, "--parallel", jobs)


def install(tree: Path, prefix: Path) -> None:
    steps.run("installing", tree / "install.log", "cmake", "--install", tree, "--prefix", prefix)
