"""Scores --soak on COUNT seeded faults of virtual GPUs, and on COUNT clean runs."""

import argparse
import concurrent.futures
import dataclasses
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMMAND = os.environ.get("DPCHECK", str(HERE.parents[3] / "build/bin/dpcheck"))


@dataclasses.dataclass
class Experiment:
    seed: int
    gpus: int
    fault: str = ""
    blame: tuple = ()  # of (code, subject)


def injection(seed):
    draw = random.Random(seed)
    gpus = draw.randint(2, 4)
    first, second = draw.sample(range(gpus), 2)
    fault, rate, blame = [
        (f"flip:device={first},", 0.002, ("faulty-device", f"cuda:{first}")),
        (
            f"link:from={first},to={second},",
            0.004,
            ("faulty-link", f"cuda:{min(first, second)} - cuda:{max(first, second)}"),
        ),
        ("staging:", 0.0005, ("faulty-host-memory", "host")),
    ][seed % 3]
    return Experiment(seed, gpus, f"{fault}rate={rate * draw.uniform(1, 2):.2g},seed={seed}", (blame,))


def is_judged_rightly(experiment, soak):
    with tempfile.TemporaryDirectory() as folder:
        line = [COMMAND, "run", HERE / "small_tagger.yaml", "--devices=virtual", "--json=report.json"]
        line += [f"--gpus={experiment.gpus}", f"--seed={experiment.seed}", f"--soak={soak}"]
        environment = {**os.environ, "DPCHECK_VIRTUAL_FAULT": experiment.fault}
        done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)
        [scenario] = json.loads(Path(folder, "report.json").read_text())["scenarios"]
    blamed = tuple((finding["code"], finding["subject"]) for finding in scenario["findings"])
    right = blamed == experiment.blame and done.returncode == (1 if experiment.fault else 0)
    what = f"{experiment.gpus} GPUs, {experiment.fault or 'clean'}"
    print(f"right: {what}: {done.stdout.splitlines()[0]}" if right else f"WRONG: {what}\n{done.stdout}", flush=True)
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, metavar="COUNT")
    parser.add_argument("-j", "--jobs", type=int, default=1)
    parser.add_argument("--soak", default="10s", help="of each run (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    experiments = [injection(seed) for seed in seeds] + [Experiment(seed, 2 + seed % 3) for seed in seeds]
    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        right = list(pool.map(lambda one: is_judged_rightly(one, arguments.soak), experiments))
    blamed, clean = sum(right[: len(seeds)]), sum(right[len(seeds) :])
    print(f"{blamed} of {len(seeds)} injections blamed the right part, and nothing else")
    print(f"{clean} of {len(seeds)} clean runs blamed nothing")
    return 0 if blamed == clean == len(seeds) else 1


if __name__ == "__main__":
    sys.exit(main())
