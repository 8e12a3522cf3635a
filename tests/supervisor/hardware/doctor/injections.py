"""How often `dpcheck doctor` blames the right part, when faults are injected into virtual GPUs below it.

python tests/supervisor/hardware/doctor/injections.py COUNT [-j N] runs COUNT seeded injections and COUNT clean runs.
"""

import argparse
import collections
import concurrent.futures
import dataclasses
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

COMMAND = os.environ.get("DPCHECK", str(Path(__file__).resolve().parents[4] / "build/bin/dpcheck"))
KINDS = ["flip", "link", "staging", "flip", "link", "lose", "flip", "link", "staging", "stall"]


@dataclasses.dataclass
class Case:
    kind: str
    seed: int
    gpus: int
    fault: str
    blame: list  # each finding's code, and the GPUs that it names


def make_case(kind, seed):
    draw = random.Random(seed)
    gpus = draw.randint(2, 4)
    one, other = draw.sample(range(gpus), 2)
    chance = f"rate={10 ** draw.uniform(-3, -2):.2g},seed={seed}"
    moment = f"device={one},after={draw.randint(1, 5000)}"
    fault, blame = {
        "clean": ("", []),
        "flip": (f"flip:device={one},{chance}", [("faulty-device", {one})]),
        "link": (f"link:from={one},to={other},{chance}", [("faulty-link", {one, other})]),
        "staging": (f"staging:{chance}", [("faulty-host-memory", set())]),
        "stall": (f"stall:{moment}", [("hang", {one})]),
        "lose": (f"lose:{moment}", [("crash", {one})]),
    }[kind]
    return Case(kind, seed, gpus, fault, blame)


def blame_in(report):
    return [(finding["code"], {finding["device"], finding["peer"]} - {None}) for finding in report["findings"]]


def run_case(case):
    """The exit status, and the blame."""
    options = ["--devices", "virtual", "--gpus", str(case.gpus), "--seed", str(case.seed)]
    if case.kind == "stall":
        options += ["--timeout", "8"]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        environment = {**os.environ, "DPCHECK_VIRTUAL_FAULT": case.fault}
        done = subprocess.run([COMMAND, "doctor", *options, "--json", report], env=environment, capture_output=True)
        return done.returncode, blame_in(json.loads(report.read_text()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("-j", "--jobs", type=int, default=1)
    arguments = parser.parse_args()
    cases = [make_case(KINDS[seed % len(KINDS)], seed) for seed in range(arguments.count)]
    cases += [make_case("clean", seed) for seed in range(arguments.count)]

    tried, right = collections.Counter(), collections.Counter()
    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        for case, (status, blame) in zip(cases, pool.map(run_case, cases), strict=True):
            tried[case.kind] += 1
            if (status, blame) == (1 if case.blame else 0, case.blame):
                right[case.kind] += 1
            else:
                print(f"wrong: {case} gave status {status} and {blame}", flush=True)
    clean = right.pop("clean", 0)
    for kind in sorted(set(tried) - {"clean"}):
        print(f"{kind}: {right[kind]} of {tried[kind]}")
    print(f"injections blamed on the right part, and on nothing else: {right.total()} of {arguments.count}")
    print(f"clean runs that blamed nothing: {clean} of {arguments.count}")
    return 0 if right.total() == clean == arguments.count else 1


if __name__ == "__main__":
    sys.exit(main())
