"""Times the baseline, manual_check.py, on virtual GPUs or on a real one."""

import json
import tempfile
from pathlib import Path

from bench import HERE, Bench
from timed_runs import Refused, Run, timed

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1}


def statuses(output: str) -> dict[str, str]:
    lines = [json.loads(line) for line in output.splitlines() if line.startswith('{"run"')]
    return {line["run"]: line["status"] for line in lines}


def require_all_runs(output: str) -> None:
    """The script exits with 0 even if a run raised, so only its output shows that it did the work."""
    found = statuses(output)
    # A healthy case may name "cuda" itself, and then fails on the CPU. That only makes the baseline harder to beat.
    if "cpu" not in found or any(found.get(run, "raised") == "raised" for run in ("gpu", "parallel")):
        raise Refused(f"manual_check.py did not finish all its runs\n{output[-3000:]}")


def script_run(python: str, engine: Path, file: Path, strategy: str, devices: str) -> Run:
    """On two GPUs. The result has one output for each rank."""
    command = [python, HERE / "manual_check.py", file, strategy]
    environment: dict[str, object] = dict(LOOPBACK)
    if devices == "virtual":
        # Not through `dpcheck exec --no-check`, whose own start would count against the baseline.
        command.append("--virtual")
        environment.update(DPCHECK_ENGINE=engine, PYTHONPATH=engine / "python")
    if strategy == "dp":
        return timed(command, env=environment)
    environment["OMP_NUM_THREADS"] = 1  # as under torchrun, or the ranks would fight over the cores
    with tempfile.TemporaryDirectory() as scratch:
        command += ["--store", Path(scratch, "store")]
        # NCCL refuses two ranks on one GPU unless they seem to be on two hosts.
        ranks = (["env", f"NCCL_HOSTID=rank{rank}", *command, "--rank", rank] for rank in range(2))
        return timed(*ranks, env=environment)


def script_seconds(bench: Bench, file: Path, strategy: str, devices: str) -> float:
    run = script_run(bench.python, bench.engine, file, strategy, devices)
    for output in run.outputs:
        require_all_runs(output)
    return run.seconds
