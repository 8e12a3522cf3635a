"""A cold build and `pip install` of this checkout, once each, on two cores and without ccache."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench import ROOT, Bench
from figures import Figure
from timed_runs import Command, check, timed


def cold_seconds(command: Command) -> float:
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    return timed(["taskset", "-c", cores, *command], env={"CCACHE_DISABLE": 1, "CMAKE_BUILD_PARALLEL_LEVEL": 2}).seconds


def build(bench: Bench) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        tree, venv = Path(scratch, "build"), Path(scratch, "venv")
        options = ["-GNinja", "-DDPCHECK_BUILD_TESTS=OFF", f"-DPython_EXECUTABLE={bench.python}"]
        seconds = cold_seconds(["cmake", "-S", ROOT, "-B", tree, *options]) + cold_seconds(["cmake", "--build", tree])
        healthy = [ROOT / "scenarios/healthy/lstm_classifier.yaml"]
        check(tree / "bin/dpcheck", healthy, "dp", env={"DPCHECK_ENGINE": tree / "lib/dpcheck"})
        yield Figure("A cold build of the command and the engine, on two cores", seconds, under=600)

        timed([bench.python, "-m", "venv", venv])
        seconds = cold_seconds([venv / "bin/python", "-m", "pip", "install", ROOT])
        timed([venv / "bin/dpcheck", "--version"])
        yield Figure("`pip install` on two cores, which leaves the engine to the first run", seconds, under=300)
