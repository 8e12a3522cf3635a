"""The baseline: by_hand.py of the --spike folder, on that folder's virtual GPUs or on a real one."""

import hashlib
import os
import re
import tempfile
from pathlib import Path

from bench import Bench
from timed_runs import Refused, Skipped, timed

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1}


def require_legs(output: str, parallel_leg: str) -> None:
    """The script prints a leg's error and exits with 0, so only its lines tell that it did the work."""
    results = dict(re.findall(r"^([\w ]+): (same|DIFFERS|ERROR) ", output, re.MULTILINE))
    # A healthy case may name "cuda" itself, and then fails on the CPU. That only makes the baseline harder to beat.
    if "cpu" not in results or any(results.get(leg, "ERROR") == "ERROR" for leg in ("gpu", parallel_leg)):
        raise Refused(f"by_hand.py did not run all its legs\n{output[-3000:]}")


def built_library(bench: Bench, source: Path) -> Path:
    torch = bench.torch["folder"]
    digest = hashlib.sha256(source.read_bytes() + f"{torch} {bench.torch['version']}".encode()).hexdigest()
    library = bench.work / f"libvgpu-{digest[:16]}.so"
    if not library.exists():
        bench.work.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        linking = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-ltorch_cpu", "-lc10"]
        timed(["g++", "-std=c++20", "-O2", "-shared", "-fPIC", f"-I{torch}/include", source, *linking, "-o", partial])
        partial.rename(library)
    return library


class HandScript:
    def __init__(self, bench: Bench, devices: str) -> None:
        if bench.spike is None:
            raise Skipped("no --spike")
        self.command: list[object] = [bench.python]
        if devices == "virtual":
            self.command += [bench.spike / "vgpu.py", built_library(bench, bench.spike / "vgpu.cpp"), 2]
        self.command.append(bench.spike / "by_hand.py")

    def seconds(self, strategy: str, file: Path) -> float:
        """On two GPUs."""
        command = [*self.command, strategy, file, 2]
        environment = dict(LOOPBACK)
        with tempfile.TemporaryDirectory() as scratch:
            if strategy == "dp":
                legs = {"dp2": command}
            else:
                environment["OMP_NUM_THREADS"] = 1  # as under torchrun, or the ranks would fight over the cores
                # NCCL refuses two ranks on one GPU unless they seem to be on two hosts.
                legs = {
                    f"ddp2 rank {rank}": ["env", f"NCCL_HOSTID=rank{rank}", *command, rank, Path(scratch, "store")]
                    for rank in range(2)
                }
            run = timed(*legs.values(), env=environment)
        for leg, output in zip(legs, run.outputs, strict=True):
            require_legs(output, leg)
        return run.seconds
