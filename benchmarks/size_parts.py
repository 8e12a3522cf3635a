"""The parts at real sizes, and those that show how time and memory grow."""

import dataclasses
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import HERE, ROOT, Bench
from figures import GIB, Figure
from timed_runs import Run, check, timed


@dataclasses.dataclass
class Cost:
    seconds: float
    peak: float
    supervisor_peak: float
    longest_gap: float


def costs_in_turns(repeats: int, *sides: Callable[[], Run]) -> list[Cost]:
    def median_cost(runs: tuple[Run, ...]) -> Cost:
        samplers = [run.memory for run in runs if run.memory]
        return Cost(
            statistics.median(run.seconds for run in runs),
            statistics.median(sampler.tree_peak for sampler in samplers),
            statistics.median(sampler.root_peak for sampler in samplers),
            max(sampler.longest_gap for sampler in samplers),
        )

    rounds = [[side() for side in sides] for _ in range(repeats)]
    return [median_cost(runs) for runs in zip(*rounds, strict=True)]


def speaker(bench: Bench) -> Iterator[Figure]:
    bench.need_gpu()
    files = [ROOT / "tests/supervisor/memory/wide_head.py"]
    runs = [check(bench.dpcheck, files, "dp,ddp", 2, "shared", env={"ROWS": 512}) for _ in range(bench.repeats or 1)]
    work = "LSTM with a 300,000-way head, 512 rows of 800 frames, both wrappers, 2 shared GPUs"
    yield Figure(work, statistics.median(run.seconds for run in runs), under=60)


def bert(bench: Bench) -> Iterator[Figure]:
    bench.need("transformers")
    step = timed([bench.python, HERE / "plain_steps.py", HERE / "scenarios/bert.py"]).json_lines()[0]["seconds"]
    run = partial(check, bench.dpcheck, [HERE / "scenarios/bert.py"], "dp,ddp", env={"HF_HUB_OFFLINE": 1}, memory=True)
    (cost,) = costs_in_turns(bench.repeats or 1, run)
    work = "BERT-base, 8 rows of up to 128 tokens, both wrappers, 2 virtual GPUs, against one of its own steps"
    yield Figure(work, cost.seconds, step, at_most=15)
    sampling = f"samples up to {cost.longest_gap:.1f} s apart"
    yield Figure(f"BERT-base: peak memory ({sampling})", cost.peak, unit="bytes", under=6 * GIB)
    yield Figure("BERT-base: the supervisor's peak", cost.supervisor_peak, unit="bytes")


def packed_lstm(
    bench: Bench,
    *,
    width: int = 160,
    rows: int = 24,
    length: int = 20,
    copies: int = 1,
    gpus: int = 2,
    strategy: str = "dp,ddp",
) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"packed_lstm_{index}.py") for index in range(copies)]
        for file in files:
            shutil.copy(HERE / "scenarios/packed_lstm.py", file)
        sizes = {"WIDTH": width, "ROWS": rows, "LENGTH": length}
        return check(bench.dpcheck, files, strategy, gpus, env=sizes, memory=True)


def growth(work: str, cost: Cost, usual: Cost, times_the_work: float) -> Iterator[Figure]:
    yield Figure(f"{work}: time", cost.seconds, usual.seconds, at_most=times_the_work)
    yield Figure(f"{work}: peak memory", cost.peak, usual.peak, "bytes", at_most=times_the_work)


def scaling(bench: Bench) -> Iterator[Figure]:
    run = partial(packed_lstm, bench)
    # Each with its multiple of the work, and the supervisor's goal: 1.1 stands for no growth.
    for work, larger, times_the_work, supervisor_goal in (
        ("10x the parameters", partial(run, width=508), 10, 1.1),  # 2,071,121 against 206,885
        ("10x the rows", partial(run, rows=240), 10, 10),
        ("10x the length", partial(run, length=200), 10, 10),
        ("10x the scenarios", partial(run, copies=10), 10, 10),
        ("8 GPUs against 2", partial(run, gpus=8), 4, 4),
    ):
        cost, usual = costs_in_turns(bench.repeats or 1, larger, run)
        yield from growth(f"Packed LSTM, {work}", cost, usual, times_the_work)
        peaks = cost.supervisor_peak, usual.supervisor_peak
        yield Figure(f"Packed LSTM, {work}: the supervisor's peak", *peaks, "bytes", at_most=supervisor_goal)


def ranks(bench: Bench) -> Iterator[Figure]:
    counts = 2, 4, 8, 16
    runs = (partial(packed_lstm, bench, rows=4 * count, gpus=count, strategy="ddp") for count in counts)
    two, *more = costs_in_turns(bench.repeats or 3, *runs)
    yield Figure("DDP, 4 rows a rank, 2 virtual ranks: time", two.seconds)
    yield Figure("DDP, 4 rows a rank, 2 virtual ranks: peak memory", two.peak, unit="bytes")
    for count, cost in zip(counts[1:], more, strict=True):
        yield from growth(f"DDP, {count} ranks against 2", cost, two, count / 2)
