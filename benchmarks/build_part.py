"""A cold build of this checkout, once, on two cores and without ccache."""

import os
import tempfile
from collections.abc import Iterator

from bench import ROOT, Bench
from figures import Figure
from timed_runs import Command, timed


def cold_seconds(command: Command) -> float:
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    return timed(["taskset", "-c", cores, *command], env={"CCACHE_DISABLE": 1, "CMAKE_BUILD_PARALLEL_LEVEL": 2}).seconds


def build(bench: Bench) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        start = ["env", f"DPCHECK_CACHE={scratch}", f"DPCHECK_PYTHON={bench.python}", ROOT / "launch/dpcheck"]
        yield Figure("The build for `launch/dpcheck exec`", cold_seconds([*start, "exec", "--help"]), under=210)
        yield Figure("The rest, for other commands", cold_seconds([*start, "--version"]))
