"""injections.py COUNT: watches job.py with COUNT seeded faults of the machine, and COUNT times without one."""

import argparse
import json
import os
import random
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMMAND = os.environ.get("DPCHECK", HERE.parents[2] / "build/bin/dpcheck")


def injection(seed):
    """The fault, and the code and the GPU or rank that should be blamed."""
    draw = random.Random(seed)
    device, after, more = draw.randrange(2), draw.randrange(1000, 8000), draw.uniform(1, 2)
    return [
        (f"flip:device={device},rate={0.002 * more:.2g},seed={seed}", ("faulty-device", device)),
        (f"link:from=0,to=1,rate={0.05 * more:.2g},seed={seed}", ("faulty-link", None)),
        (f"stall:device={device},after={after}", ("hang", device)),
        (f"lose:device={device},after={after}", ("crash", device)),
    ][seed % 4]


def judge(fault, wanted):
    with tempfile.TemporaryDirectory() as folder:
        line = [COMMAND, "watch", "--devices=virtual", "--nproc=2", "--timeout=8", "--json=report.json"]
        environment = {**os.environ, "DPCHECK_VIRTUAL_FAULT": fault}
        done = subprocess.run([*line, HERE / "job.py", "130"], cwd=folder, env=environment, capture_output=True)
        report = json.loads(Path(folder, "report.json").read_bytes())
    found = [
        (one["code"], None if one["code"] == "faulty-link" else one["replica"])
        for one in report["scenarios"][0]["findings"]
    ]
    blames = report["blame"] is not None or any(code == "hang" for code, _ in found)
    verdict = "right" if found == wanted and bool(done.returncode) == bool(fault) else "WRONG" if blames else "missed"
    print(verdict, fault or "clean", found, flush=True)
    return f"{'faulty' if fault else 'clean'} {verdict}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, metavar="COUNT")
    parser.add_argument("-j", "--jobs", type=int, default=1)
    arguments = parser.parse_args()
    runs = [(fault, [blamed]) for fault, blamed in map(injection, range(arguments.count))]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        print(Counter(pool.map(lambda run: judge(*run), runs + [("", [])] * arguments.count)))


if __name__ == "__main__":
    main()
