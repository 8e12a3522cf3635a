"""Trains each scenario of FOLDER/expected.tsv in train_case.py under `dpcheck exec`, and scores the reports."""

import argparse
import ast
import csv
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
CASES = HERE / "cases"
HEALTHY_VERDICTS = {"-": {"consistent"}, "?": {"consistent", "inconclusive"}}


@dataclasses.dataclass
class Outcome:
    row: dict
    verdicts: set
    first_code: str | None
    text: str
    status: int

    @property
    def healthy(self):
        return self.row["codes"] in HEALTHY_VERDICTS

    @property
    def found(self):
        return "inconsistent" in self.verdicts

    @property
    def right(self):
        if self.healthy:
            return bool(self.verdicts) and self.verdicts <= HEALTHY_VERDICTS[self.row["codes"]]
        return self.found and self.first_code in self.row["codes"].split(",")

    def describe(self, lines):
        got = f"{'+'.join(sorted(self.verdicts)) or 'no report'} {self.first_code or ''}"
        heading = f"{self.row['file']} {self.row['strategy']}: want {self.row['codes']}, got {got}"
        return "\n    ".join([heading, *self.text.splitlines()[:lines]])


class Score:
    def __init__(self, outcomes):
        self.outcomes = outcomes
        self.healthy = [each for each in outcomes if each.healthy]
        self.faults = [each for each in outcomes if not each.healthy]
        self.flagged = [each.row["file"] for each in self.healthy if not each.right]
        self.found = sum(each.found for each in self.faults)
        self.named = sum(each.right for each in self.faults)

    def __str__(self):
        return (
            f"healthy {len(self.healthy) - len(self.flagged)}/{len(self.healthy)}, "
            f"found {self.found}/{len(self.faults)}, named {self.named}/{len(self.faults)}"
        )


def accepted_by(case):
    for statement in ast.parse(case.read_text(encoding="utf-8")).body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "accept":
            entries = ast.literal_eval(statement.value)
            return [entries] if isinstance(entries, str) else entries
    return []


def check(case, row, devices):
    line = [os.environ.get("DPCHECK", HERE.parents[2] / "build/bin/dpcheck"), "exec"]
    line += ["--devices", devices, "--gpus", row["gpus"], "--json", "report.json", "--out", "out"]
    line += ["--nproc", row["gpus"]] if row["strategy"] == "ddp" else []
    for entry in accepted_by(case):
        line += ["--accept", entry]
    line += [HERE / "train_case.py", case, row["strategy"]]
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(line, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
        report = Path(scratch, "report.json")
        results = json.loads(report.read_text(encoding="utf-8"))["scenarios"] if report.exists() else []
    codes = [finding["code"] for result in results for finding in result["findings"] if not finding.get("accepted")]
    text = "\n".join(result["text"] for result in results) or "\n".join(done.stderr.splitlines()[-8:])
    verdicts = {result["verdict"] for result in results}
    return Outcome(row, verdicts, codes[0] if codes else None, text, done.returncode)


def score(folder=CASES, strategy=None, only="", devices="virtual", jobs=2, lines=12):
    """Prints each miss as it comes, and then the figures."""
    table = csv.DictReader((folder / "expected.tsv").read_text(encoding="utf-8").splitlines(), delimiter="\t")
    rows = [row for row in table if strategy in (None, row["strategy"]) and only in row["file"]]
    outcomes = []
    with ThreadPoolExecutor(jobs) as pool:
        for outcome in pool.map(lambda row: check((folder / row["file"]).resolve(), row, devices), rows):
            outcomes.append(outcome)
            if not outcome.right:
                print(outcome.describe(lines), flush=True)
    result = Score(outcomes)
    print(f"{strategy or 'dp and ddp'}: {result}")
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=CASES)
    parser.add_argument("--strategy", choices=["dp", "ddp"])
    parser.add_argument("--only", default="", help="only files whose name holds this text")
    parser.add_argument("--devices", default="virtual")
    parser.add_argument("-j", "--jobs", type=int, default=2)
    parser.add_argument("--lines", type=int, default=12, help="lines of the report to show for each miss")
    outcomes = score(**vars(parser.parse_args())).outcomes
    sys.exit(0 if outcomes and all(each.right for each in outcomes) else 1)
