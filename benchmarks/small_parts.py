"""The parts that time one piece: the comparison, the virtual GPUs and the command's start."""

import statistics
from collections.abc import Iterator

from bench import HERE, Bench
from figures import MIB, Figure
from timed_runs import Refused, timed


def compare(bench: Bench, device: str) -> Iterator[Figure]:
    if device == "cuda":
        bench.need_gpu()
    for line in timed([bench.python, HERE / "compare.py", device, "--engine", bench.engine]).json_lines():
        work = f"Comparing two tensors of 1 GiB, {device}, {line['dtype']}"
        faster = 8 if device == "cuda" else 3
        yield Figure(f"{work}, against `assert_close`", line["ours"], line["assert_close"], faster=faster)
        if device == "cuda":
            yield Figure(f"{work}, against a copy", line["ours"], line["copy"], at_most=1.25)
        else:
            # Below even a mask of one byte for each float64.
            yield Figure(f"{work}: extra memory", line["extra_bytes"], unit="bytes", under=64 * MIB)


def virtual(bench: Bench) -> Iterator[Figure]:
    environment = {"DPCHECK_ENGINE": bench.engine, "PYTHONPATH": bench.engine / "python"}
    for line in timed([bench.python, HERE / "measure_overhead.py", bench.repeats or 31], env=environment).json_lines():
        goal = 1.1 if line["model"].startswith(("LSTM", "Transformer")) else None
        yield Figure(
            f"A step on a virtual GPU, against the CPU: {line['model']}", line["virtual"], line["cpu"], at_most=goal
        )


def start(bench: Bench) -> Iterator[Figure]:
    for arguments, expected in ((["--help"], "explain"), (["explain", "index-out-of-shard"], "index-out-of-shard")):
        work = f"`dpcheck {' '.join(arguments)}`"
        runs = [timed([bench.dpcheck, *arguments]) for _ in range(bench.repeats or 31)]
        if not all(expected in run.outputs[0] for run in runs):
            raise Refused(f"{work} did not print '{expected}'")
        yield Figure(work, statistics.median(run.seconds for run in runs), under=0.05)
