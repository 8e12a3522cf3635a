"""The parts that check the labelled cases: healthy ones against the script, faulty ones against healthy ones."""

import csv
import functools
import re
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from bench import ROOT, Bench
from figures import Figure
from hand_script import script_seconds
from timed_runs import Skipped, check, in_turns

Item = TypeVar("Item")


def labels(bench: Bench) -> list[dict[str, str]]:
    return list(csv.DictReader((bench.cases / "expected.tsv").read_text().splitlines(), delimiter="\t"))


def healthy_files(bench: Bench, strategy: str) -> list[Path]:
    names = {row["file"] for row in labels(bench) if (row["strategy"], row["codes"]) == (strategy, "-")}
    if not names:
        raise Skipped(f"no healthy {strategy} case")
    return [bench.cases / name for name in sorted(names)]


def spread(items: Sequence[Item], count: int | None) -> list[Item]:
    """At most `count` of them, evenly spaced."""
    count = min(count or len(items), len(items))
    return [items[index * len(items) // count] for index in range(count)]


def median_of_pairs(work: str, pairs: Sequence[Sequence[float]], at_most: float) -> Figure:
    ratios = [ours / baseline for ours, baseline in pairs]
    ours, baseline = (statistics.median(column) for column in zip(*pairs, strict=True))
    work += f" (median of {len(pairs)}, worst {max(ratios):.2f}x)"
    return Figure(work, ours, baseline, at_most=at_most, ratio=statistics.median(ratios))


def one(bench: Bench) -> Iterator[Figure]:
    def pair(file: Path) -> list[float]:
        by_hand = functools.partial(script_seconds, bench, file, "dp", "virtual")
        return in_turns(bench.repeats or 3, lambda: check(bench.dpcheck, [file], "dp").seconds, by_hand)

    pairs = [pair(file) for file in spread(healthy_files(bench, "dp"), bench.limit or 5)]
    yield median_of_pairs("One healthy case, dp, 2 virtual GPUs, against the script", pairs, 1.25)


def all_healthy(bench: Bench, strategy: str, devices: str, faster: float) -> Iterator[Figure]:
    if devices != "virtual":
        bench.need_gpu()
    files = spread(healthy_files(bench, strategy), bench.limit)
    sample = files[:: bench.baseline_every]
    ours, baseline = in_turns(
        bench.repeats or 3,
        lambda: check(bench.dpcheck, files, strategy, 2, devices).seconds,
        lambda: statistics.mean(script_seconds(bench, file, strategy, devices) for file in sample) * len(files),
    )
    work = f"{len(files)} healthy cases in one call, {strategy}, 2 {devices} GPUs, against the script once per file"
    if sample != files:
        work += f" (timed on {len(sample)} of them, one in {bench.baseline_every}, and scaled)"
    yield Figure(work, ours, baseline, faster=faster)


def faulty(bench: Bench) -> Iterator[Figure]:
    def pair(broken: Path, healthy: Path, strategy: str, gpus: int, codes: list[str]) -> list[float]:
        return in_turns(
            bench.repeats or 1,
            lambda: check(bench.dpcheck, [broken], strategy, gpus, codes=codes).seconds,
            lambda: check(bench.dpcheck, [healthy], strategy, gpus).seconds,
        )

    # The cases have no corrected twins, so the healthy ones stand in, each in its turn.
    pairs = []
    for index, row in enumerate(spread([row for row in labels(bench) if row["codes"] not in ("-", "?")], bench.limit)):
        others = healthy_files(bench, row["strategy"])
        files = bench.cases / row["file"], others[index % len(others)]
        pairs.append(pair(*files, row["strategy"], int(row["gpus"]), row["codes"].split(",")))
    if pairs:
        yield median_of_pairs("A faulty case, against another, healthy case with the same options", pairs, 3)

    pairs = []
    with tempfile.TemporaryDirectory() as scratch:
        for twin in spread(sorted((ROOT / "scenarios/faults").glob("*_fixed.yaml")), bench.limit):
            name = twin.name.replace("_fixed", "")
            # Without `expect`, so that the fault is handled as one that nobody knew of.
            before, codes, after = re.split(r"^expect:(.*)\n", twin.with_name(name).read_text(), flags=re.MULTILINE)
            broken = Path(scratch, name)
            broken.write_text(before + after)
            pairs.append(pair(broken, twin, "dp,ddp", 2, re.findall(r"[\w-]+", codes)))
    yield median_of_pairs("A faulty built-in model, against its corrected twin", pairs, 3)
