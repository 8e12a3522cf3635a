"""Measures dpcheck against its baselines, in the same run, and prints a Markdown table.

A run with the wrong verdict fails its part, and the exit status is then 1. A missed goal only shows in the table.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import build_part
import case_parts
import job_parts
import script_parts
import size_parts
import small_parts
from bench import ROOT, Bench
from figures import HEADING, Figure, table_line
from timed_runs import Refused, Skipped

PARTS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "one": case_parts.one,
    "dp": partial(case_parts.all_healthy, strategy="dp", devices="virtual", faster=4),
    "ddp": partial(case_parts.all_healthy, strategy="ddp", devices="virtual", faster=3),
    "ddp-shared": partial(case_parts.all_healthy, strategy="ddp", devices="shared", faster=3),
    "faulty": case_parts.faulty,
    "compare-cpu": partial(small_parts.compare, device="cpu"),
    "compare-cuda": partial(small_parts.compare, device="cuda"),
    "virtual": small_parts.virtual,
    "start": small_parts.start,
    "speaker": size_parts.speaker,
    "bert": size_parts.bert,
    "loop": script_parts.loop,
    "trainer": script_parts.trainer,
    "resnet": script_parts.resnet,
    "data": script_parts.data,
    "stacks": script_parts.stacks,
    "late": script_parts.late,
    "nodes": script_parts.nodes,
    "set-up": script_parts.set_up,
    "sharded": script_parts.sharded,
    "gpt2": script_parts.gpt2,
    "memory": job_parts.memory,
    "watch": job_parts.watch,
    "scaling": size_parts.scaling,
    "ranks": size_parts.ranks,
    "build": build_part.build,
}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def read_arguments() -> tuple[Bench, list[str], Path | None]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all but build, which downloads)")
    add("--dpcheck", type=Path, default=ROOT / "build/bin/dpcheck", metavar="FILE", help="in a CMake build")
    add("--cases", type=Path, default=ROOT / "tests/python/capture/cases", metavar="DIR", help="with an expected.tsv")
    add("--repeats", type=count, metavar="N", help="runs behind each median (default: 1 to 31, by the part's cost)")
    add("--limit", type=count, metavar="N", help="use only N of the cases, evenly spaced")
    add("--baseline-every", type=count, default=1, metavar="N", help="time the script on every N-th file, and scale")
    add("--json", type=Path, metavar="FILE", help="write the figures here too")
    options = vars(parser.parse_args())
    parts, json_file = options.pop("parts"), options.pop("json")
    options.update({name: value.absolute() for name, value in options.items() if isinstance(value, Path)})
    bench = Bench(**options)

    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]}; choose from {', '.join(PARTS)}")
    needed = [bench.dpcheck, bench.engine / "python.txt", bench.cases / "expected.tsv"]
    needed += [json_file.parent] if json_file else []
    if missing := [path for path in needed if not path.exists()]:
        parser.error(f"{missing[0]} does not exist")
    return bench, parts or [part for part in PARTS if part != "build"], json_file


def measure(part: str, bench: Bench) -> dict[str, Any]:
    """Prints the part's rows as they come."""
    began = time.perf_counter()
    result: dict[str, Any] = {"part": part, "figures": []}
    try:
        for figure in PARTS[part](bench):
            result["figures"].append(figure.as_json())
            print(table_line(figure.cells()), flush=True)
    except (Skipped, Refused) as reason:
        outcome = "skipped" if isinstance(reason, Skipped) else "failed"
        result[outcome] = str(reason)
        print(table_line([f"`{part}`", "", "", "", "", f"{outcome}: {str(reason).splitlines()[0]}"]), flush=True)
    return {**result, "seconds": time.perf_counter() - began}


def main() -> int:
    bench, parts, json_file = read_arguments()
    try:
        hardware = bench.hardware()
    except Refused as reason:
        sys.exit(f"cannot import torch: {reason}")
    print(f"{hardware}\n\n{HEADING}", flush=True)
    results = []
    for part in parts:
        results.append(measure(part, bench))
        if json_file:
            json_file.write_text(json.dumps({"hardware": hardware, "parts": results}, indent=2) + "\n")
    failures = [result for result in results if "failed" in result]
    for failure in failures:
        print(f"\n{failure['part']} failed: {failure['failed']}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
